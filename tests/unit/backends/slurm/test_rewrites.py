"""What counts as an option that the site rewrote, and as too many shards."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.backends.slurm import rewrites
from slurmgate.backends.slurm.site_checks import array_size

JOB = """\
JobId=7 JobName=my job Account=fake
   Priority=1 Nice=0 Account=ci QOS=(null)
   Partition=gpu AllocNode:Sid=login:1
   NumNodes=1 NumCPUs=2 CPUs/Task=2
   Comment=billed Partition=fake
   WorkDir=/a b
"""


def test_free_text_is_not_read_as_fields():
    job = rewrites.parse_job(JOB)
    assert (job["Account"], job["Partition"], job["CPUs/Task"]) == ("ci", "gpu", "2")
    assert (job["JobName"], job["WorkDir"]) == ("my job Account=fake", "/a b")
    assert "QOS" not in job


@pytest.mark.parametrize(
    ("option", "shown", "verdicts"),
    [
        ("--time=90", "TimeLimit=01:30:00", []),
        ("--time=1500", "TimeLimit=1-01:00:00", []),
        ("--time=90", "TimeLimit=01:00:00", [False]),
        ("--time=90", "TimeLimit=UNLIMITED", [True]),
        ("--mem=1024M", "MinMemoryNode=1G", []),
        ("--mem=0", "MinMemoryNode=0", []),
        ("--mem=2G", "MinMemoryNode=1G", [False]),
        ("--nodes=2", "NumNodes=2-2", []),
        ("--gres=gpu:1", "TresPerNode=gres:gpu:1", []),
        ("--gres=gpu", "TresPerNode=gres/gpu=1", []),
        ("--gres=gpu:h100:2,disk:1G", "TresPerNode=gres/disk:1G,gres/gpu:h100:2", []),
        ("--gres=gpu:2", "TresPerNode=gres/gpu:a100:2", [True]),
        ("--gres=gpu:h100:2", "TresPerNode=gres/gpu:a100:2", [False]),
        ("--gres=gpu:1", "", [False]),
        ("--partition=a,b", "Partition=b", []),
        ("--partition=a", "Partition=b", [True]),
        ("--account=CI", "Account=ci", []),
        ("--qos=high", "QOS=normal", [True]),
        ("--no-requeue", "Requeue=1", [True]),
        ("--comment=a", "Comment=a b", [True]),
        ("--job-name=a", "JobName=b", [False]),
        ("--job-name=a", "JobName=proj-a", [True]),
        ("--chdir=/a", "WorkDir=/b", [False]),
        ("--exclusive", "Account=default", []),
    ],
)
def test_a_difference_fails_only_if_it_harms_a_run(option, shown, verdicts):
    checks = rewrites.compare(["sbatch", option], rewrites.parse_job(f"   {shown}\n"))
    assert [check.ok for check in checks] == verdicts


@given(st.sampled_from(sorted(rewrites._OPTIONS)), st.text(), st.text())
def test_any_answer_gives_printable_checks(name, asked, shown):
    checks = rewrites.compare([f"--{name}={asked}"], {rewrites._OPTIONS[name].field: shown})
    assert not any("\x1b" in check.detail for check in checks)


@pytest.mark.parametrize(
    ("config", "ok"),
    [
        ("MaxArraySize            = 10\n", True),
        ("MaxArraySize            = 9\n", False),
        ("MaxArraySize = 1001\nSchedulerParameters = defer,max_array_tasks=9\n", False),
        ("", True),
    ],
)
def test_ten_shards(config, ok):
    assert array_size(config, 10).ok == ok
