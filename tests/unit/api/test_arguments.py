"""A wrong type gives InputError, before anything is submitted."""

import asyncio

import pytest

import slurmgate


@pytest.mark.parametrize(
    "call",
    [
        lambda cluster: slurmgate.run("cluster", slurmgate.Request()),
        lambda cluster: slurmgate.run(cluster, {"command": "true"}),
        lambda cluster: slurmgate.run(cluster, slurmgate.Request(), on_event="print"),
        lambda cluster: slurmgate.run(cluster, slurmgate.Request(), on_event=asyncio.sleep),
        lambda cluster: slurmgate.validate(None),
        lambda cluster: slurmgate.validate(slurmgate.Request(allow_unreviewed="false")),
        lambda cluster: slurmgate.preflight(cluster, "suite"),
        lambda cluster: slurmgate.status(cluster, 7),
        lambda cluster: slurmgate.resume(cluster, "key", output=7),
        lambda cluster: slurmgate.resume(cluster, "key", controller_timeout=[]),
        lambda cluster: slurmgate.finalize(cluster, "key", cancel_if_active="no"),
        lambda cluster: slurmgate.finalize(cluster, "key", signing_key=7),
        lambda cluster: asyncio.run(slurmgate.aio.connect(None).__aenter__()),
    ],
)
def test_each_argument_refuses_a_wrong_type(call):
    with pytest.raises(slurmgate.InputError, match=r"cannot be this|run key 7|is \[\]"):
        call(slurmgate.Slurm())
