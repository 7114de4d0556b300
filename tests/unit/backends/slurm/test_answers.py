"""What is said to Slurm, and what is made of its answers."""

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.backends.base import UnansweredError
from slurmgate.backends.slurm import sacct, sbatch, squeue, states
from slurmgate.backends.slurm.ownership import Owner, Tag
from slurmgate.model.plan import Gpus, Placement, Resources
from slurmgate.workspace.commands import Completed
from tests.support.plans import plan

FAILED = "sbatch: error: Batch job submission failed: "
FOLDER = "/root/runs/k-1/attempt-1"
FREE_TEXT = st.text("ab ,:|()=é1", max_size=20).map(str.strip)


def line(state="RUNNING", code="0:0", name="slurmgate-k-1", comment="c", reason="None"):
    cells = ("7", "N/A", "1000", state, "gpu", "n1", code, "0", "N/A", name, FOLDER)
    return squeue.SEPARATOR.join((*cells, reason, comment, "\n"))


def test_the_sbatch_command_line():
    resources = Resources(
        gpus=Gpus(2, "h100"), memory=2 << 30, sbatch_args=("--gres=nvme:1", "--exclude=n1")
    )
    made = plan(resources=resources, time_limit=90.0, shards=3, max_parallel=2)
    assert sbatch.command(
        made,
        Placement("gpu", "ci"),
        folder="/r 5%",
        comment="c",
        queue_seconds=1800,
        avoided_nodes=["n2"],
    ) == [
        *("sbatch", "--gres=nvme:1", "--exclude=n1", "--partition=gpu", "--account=ci"),
        *("--mem=2048M", "--gres=gpu:h100:2,nvme:1", "--exclude=n1,n2", "--array=0-2%2"),
        *("--time=2", "--deadline=now+37minutes", "--job-name=slurmgate-k-1", "--comment=c"),
        *("--chdir=/r 5%", "--output=/r 5%%/slurm-%A.out", "--open-mode=append", "--export=ALL"),
        *("--no-requeue", "/r 5%/wrapper.sbatch"),
    ]


@given(st.integers(1, 10**9), st.sampled_from(["", ";cluster"]), FREE_TEXT)
def test_a_job_id_is_found_among_banners(number, suffix, banner):
    answer = Completed(0, f"* {banner}\n{number}{suffix}\n* {banner}\n", banner)
    assert sbatch.read_answer(answer) == sbatch.Accepted(str(number))


@pytest.mark.parametrize(
    ("status", "said", "kind"),
    [
        (1, FAILED + "Invalid partition name specified", sbatch.Rejected),
        (1, FAILED + "Requested node configuration is not available", sbatch.Rejected),
        (1, FAILED + "Invalid qos specification\nsbatch: try again with --qos", sbatch.Rejected),
        (1, FAILED + "Socket timed out on send/recv operation", sbatch.Unclear),
        (
            1,
            FAILED + "Socket timed out on send/recv operation\nsbatch: see the wiki",
            sbatch.Unclear,
        ),
        (1, FAILED + "Unable to contact slurm controller (connect failure)", sbatch.Unclear),
        (1, "sbatch.bin: error: Batch job submission failed: No", sbatch.Rejected),
        (2, "Your project may not use this partition.", sbatch.Rejected),
        (1, "Too many jobs; try again later", sbatch.Rejected),
        (137, "Killed", sbatch.Unclear),
        (None, "sbatch: a site's warning", sbatch.Unclear),
        (1, "", sbatch.Unclear),
    ],
)
def test_only_a_definite_no_is_a_rejection(status, said, kind):
    assert isinstance(sbatch.read_answer(Completed(status, "", said)), kind)


@given(FREE_TEXT, FREE_TEXT, FREE_TEXT, st.text())
def test_free_text_and_banners_do_not_shift_squeues_columns(name, comment, reason, banner):
    (row,) = squeue.parse(f"{banner}\n{line(name=name, comment=comment, reason=reason)}{banner}")
    assert (row.job, row.uid, row.name, row.comment, row.reason) == (
        "7",
        1000,
        name,
        comment,
        reason,
    )


@pytest.mark.parametrize("code", ["768", "3:0"])
def test_exit_codes_of_old_and_new_slurm(code):
    assert squeue.parse(line(code=code))[0].exit_code == 3


@pytest.mark.parametrize(
    "answer",
    [
        Completed(1, "", ""),
        Completed(0, "", ""),
        Completed(0, "Down for maintenance\n", ""),
        Completed(None, line(), ""),
        Completed(0, "", "slurm_load_jobs error: Socket timed out"),
        Completed(0, line(), "", complete=False),
    ],
)
def test_a_doubtful_answer_never_means_that_a_job_is_gone(answer):
    with pytest.raises(UnansweredError):
        squeue.read_answer(answer)


@given(st.text())
def test_sacct_counts_only_rows_of_this_run(banner):
    ours = ["7_1", "1000", "n", "500", "CANCELLED by 123", "gpu", "None assigned", "/run"]
    changes = {0: "7.batch", 1: "1001", 2: "other", 3: "5", 7: "/other"}
    rows = [ours, *([*ours[:at], cell, *ours[at + 1 :]] for at, cell in changes.items())]
    output = "\n".join([banner, *map(squeue.SEPARATOR.join, rows)])
    (job,) = sacct.parse(output, uid=1000, name="n", folder="/run", earliest=100)
    assert (job.token, job.shard, job.state, job.nodes) == ("7", 1, "CANCELLED", None)


def test_only_documented_ends_are_ends():
    ends = "COMPLETED CANCELLED FAILED TIMEOUT NODE_FAIL PREEMPTED BOOT_FAIL DEADLINE OUT_OF_MEMORY"
    others = "PENDING RUNNING SUSPENDED COMPLETING CONFIGURING REQUEUED STAGE_OUT ? NEW"
    assert [s for s in f"{ends} {others}".split() if states.stage(s).ended] == ends.split()


def test_a_job_is_ours_only_by_uid_name_and_folder():
    owner, tag = Owner(1000, "/root"), Tag("abc", 1, 2)
    (row,) = squeue.parse(line(comment=f"site: {owner.comment('k-1', tag)};more\nlines"))
    assert (owner.attempt_of(row, "k-1"), owner.tag(row, "k-1")) == (1, tag)
    assert owner.attempt_of(evolve(row, comment="", name="site-slurmgate-k-1"), "k-1") == 1
    assert Owner(1000, "/other").attempt_of(row, "k-1") is None
    for change in (
        {"uid": 1},
        {"name": "another"},
        {"folder": f"{FOLDER}/work"},
        {"folder": "/root/runs/k-1"},
        {"name": "slurmgate-k-10", "folder": "/root/runs/k-10/attempt-1"},
    ):
        assert owner.attempt_of(evolve(row, **change), "k-1") is None


@given(st.sets(st.integers(0, 999), min_size=1))
def test_the_queued_tasks_of_an_array_are_read_from_one_row(tasks):
    text = ",".join(map(str, sorted(tasks))) + ",1000-1004:2%3"
    (row,) = squeue.parse(line(state="PENDING").replace("N/A", text, 1))
    assert {job.shard for job in states.to_jobs(row, 0, 1000)} == tasks | {1000, 1002, 1004}


@given(st.text("ab 19;\n", max_size=20))
def test_a_banner_with_no_last_newline_changes_no_answer_of_sbatch(banner):
    accepted = Completed(0, f"{banner}Submitted batch job 12\n{banner}", banner)
    assert sbatch.read_answer(accepted) == sbatch.Accepted("12")
    rejected = Completed(1, banner, f"{banner}{FAILED}Invalid qos\n{banner}")
    assert sbatch.read_answer(rejected) == sbatch.Rejected(
        "Batch job submission failed: Invalid qos"
    )
