"""A lock that cannot be taken is reported by the path that failed."""

import pytest
import trio

from slurmgate.backends.base import CannotStartError
from slurmgate.backends.host.readings import Reading, judge
from slurmgate.backends.host.sharing import Pool
from slurmgate.workspace.agent_client import RemoteError

IDLE = Reading(index=0, uuid="GPU-1", utilization=0, memory_used=0, processes=0)


class DeniedAgent:
    def __init__(self, path):
        self.path = path

    async def ask(self, *arguments):
        raise RemoteError("EACCES", "Permission denied", self.path)

    async def do(self, *arguments):
        pass


@pytest.mark.parametrize(
    ("path", "named"),
    [
        ("/locks/GPU-1.lock", "The lock file /locks/GPU-1.lock"),
        ("/locks", "The lock folder /locks"),
        ("", "The lock folder /locks"),
    ],
)
def test_the_error_names_what_failed(path, named):
    async def reserve():
        pool = Pool(DeniedAgent(path), None, None, "/locks")
        async with pool.reserve(judge("nvidia", [[IDLE]], None), 1):
            pass

    with pytest.raises(CannotStartError, match=rf"^{named} cannot be used \(EACCES\)"):
        trio.run(reserve)
