"""The commits that a campaign runs, and what their workloads say of themselves."""

import hashlib
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tests.support.lanes import config
from tests.support.witness import Witness

PURGEABLE = "data/2/3"

# `main` fails unless it is given the file that its own lane's build made.
LANE = config(
    build={
        "command": 'if ((NEED_CODE)); then echo $$ >>"$STEM.unbuilt"; exit "$NEED_CODE"; fi; '
        'echo "$STEM" >made',
        "artifacts": ["made*"],
    },
    other="true",
    main={
        "command": 'grep -rqx "$STEM" "$SLURMGATE_JOB_INPUTS/build"; '
        'exec bash workload.sh "$STEM" "$CODE" "$HOW"',
        "needs": ["build"],
    },
)


class Commit(NamedTuple):
    sha: str
    tree: frozenset[str]  # the lines of a look by workload.sh


class Start(NamedTuple):
    job: str
    shard: str
    attempt: str  # the folder above its tree
    partition: str


def make_commits(repo):
    """Their files have the same names and sizes and differ in some bytes, to try the cache."""
    repo.commit({"README": None})
    repo.add_symlink("link", "data/0")
    commits = []
    for version in range(3):
        files = {
            f"data/{folder}/{name}": f"{folder} {name} {version * (name % 2)}\n".encode()
            for folder in range(3)
            for name in range(4)
        }
        files["workload.sh"] = Path(__file__).with_name("workload.sh").read_bytes()
        tree = {"d data", "l linkdata/0", "x workload.sh"}
        for name, content in files.items():
            tree.add(f"{hashlib.sha256(content).hexdigest()}  {name}")
            if name != "workload.sh":
                tree |= {f"f {name}", f"d {PurePosixPath(name).parent}"}
        commits.append(Commit(repo.commit(files, executable=["workload.sh"]), frozenset(tree)))
    repo.commit({"slurmgate.toml": LANE})  # the controller's; no candidate has it
    return commits


class Workload(Witness):
    """Reads the account that workload.sh keeps, for all shards and attempts of one request."""

    def __init__(self, site, name, code=0, how="here"):
        super().__init__(site, name, code)
        self.command = ("bash", "workload.sh", self._stem, code, how)
        self.variables = {"STEM": self._stem, "CODE": code, "HOW": how}  # for a lane

    @property
    def failed_builds(self):
        return self._lines("unbuilt")

    @property
    def released(self):
        return Path(f"{self._stem}.go").exists()

    @property
    def starts(self):
        return [Start(*line.split(",")) for line in self._lines("starts")]

    @property
    def held(self):
        """By job, the process that waits or waited for `release`."""
        return dict(line.split(",") for line in self._lines("held"))

    @property
    def exits(self):
        """By job, the exit code of a workload that did all of its work."""
        return dict(line.split(",") for line in self._lines("exits"))

    @property
    def trees(self):
        looks = (Path(f"{self._stem}.look.{name}") for name in self._lines("looks"))
        return [frozenset(look.read_text().splitlines()) for look in looks]

    @property
    def tokens(self):
        return self._lines("tokens")
