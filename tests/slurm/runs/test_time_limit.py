"""What the job learns from Slurm about its end, and what it does then."""

import time
from pathlib import Path

import pytest

from tests.support.outcomes import evidence

WRAPPER = Path(__file__).parents[3] / "sbatch/wrapper.sbatch"


@pytest.mark.parametrize(("over", "minutes"), [("NONE", 5), ("2", 7), ("UNLIMITED", None)])
def test_the_seconds_left_include_a_partitions_overtime(site, lab, over, minutes):
    partition = f"PartitionName=over-{over}"
    extra = [] if over == "NONE" else [f"OverTimeLimit={over}"]
    lab.run("scontrol", "create", partition, "Nodes=ALL", *extra, admin=True)
    try:
        began = time.time()
        ask = f'bash -p "$SLURM_SUBMIT_DIR/../{WRAPPER.name}" --seconds-left || echo unknown'
        site.run(ask, "--time-limit", "5m", "--partition", f"over-{over}")
    finally:
        lab.run("scontrol", "delete", partition, admin=True, check=False)
    if minutes is None:
        assert site.log() == "unknown\n"
    else:
        assert 0 <= minutes * 60 - int(site.log()) <= time.time() - began + 1


@pytest.mark.extended
def test_a_limit_in_whole_minutes_is_used_in_full_and_is_no_pass(site):
    script = 'trap "echo INT $SECONDS; exit 0" INT; trap "echo TERM; exit 0" TERM; sleep 600 & wait'
    site.run(script.replace("$S", "\\$S"), "--time-limit", "1m", expect=5)
    evidence(site.output, "timed_out")
    if "INT" not in site.log():
        pytest.skip("Slurm looked at its limits in the very second of the end")
    assert int(site.log().split()[1]) >= 55
