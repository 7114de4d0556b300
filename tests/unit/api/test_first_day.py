"""A newcomer's mistake is named, with the next step."""

import asyncio

import pytest

import slurmgate
from slurmgate.model.text import suggestion


def test_the_first_word_of_a_key_suggests_that_key():
    assert suggestion("time", ["image", "time_limit"]) == "Did you mean 'time_limit'?"


def test_the_trio_api_under_asyncio_names_the_other():
    async def main():
        async with slurmgate.connect(slurmgate.Slurm()):
            pass

    with pytest.raises(slurmgate.InputError, match=r"slurmgate\.aio\.connect"):
        asyncio.run(main())
