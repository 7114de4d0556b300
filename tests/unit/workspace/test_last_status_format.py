"""The status that a collected run stores for `list` is read by later releases."""

from pathlib import Path

from slurmgate.agent import runs
from slurmgate.model import codec
from slurmgate.workspace.folders import LastStatus

SAMPLE = Path(__file__).parents[2] / "fixtures/status-1.json"


def test_format_1_is_read(tmp_path):
    assert runs.last_status(str(tmp_path)) is None
    runs.mark_collected(str(tmp_path), SAMPLE.read_bytes())

    stored = codec.loads(runs.last_status(str(tmp_path)), LastStatus)

    assert (stored.backend, stored.status.outcome) == ("slurm", "passed")
    assert stored.status.jobs[0].id == "1"
