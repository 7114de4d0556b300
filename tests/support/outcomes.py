"""What every run leaves in its output folder, and a job that waits to be let go."""

import json

from tests.support.labs import eventually

FILES = {"result.json", "events.jsonl", "job.log", "artifacts", "summary.md"}


def evidence(output, outcome, *, sealed=True):
    """Check the folder's files against the outcome, and return result.json."""
    names = {path.name for path in output.iterdir()}
    result = json.loads((output / "result.json").read_text())
    assert result["outcome"] == outcome, result["reason"]
    assert result["reason"]
    assert names >= FILES
    assert sealed is None or ("attestation.json" in names) == sealed
    last = json.loads((output / "events.jsonl").read_text().splitlines()[-1])
    assert (last["event"], last["outcome"]) == ("finished", outcome)
    return result


def snapshot(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def side_file(site, name):
    """A place for a test's own notes. It is never on NFS, so every host sees a change at once."""
    return site.lab.home / f"{site.root.name}.{name}"


class Hold:
    """`script` prints "held", waits for `release`, and prints "released"."""

    def __init__(self, site, name="hold"):
        self._lab = site.lab
        self._reached, self._go = (side_file(site, f"{name}-{n}") for n in ("in", "go"))
        self.script = (
            f"echo held; touch {self._reached}; "
            f"until [ -e {self._go} ]; do sleep 0.1; done; echo released"
        )

    def wait(self):
        eventually(self._reached.exists)

    def release(self):
        self._go.touch()
