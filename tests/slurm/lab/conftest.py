import pytest

from slurmgate.lab import Lab


@pytest.fixture(scope="module")
def plain_lab():
    with Lab.up() as lab:
        yield lab
