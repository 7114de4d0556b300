"""A lost node is tried again, with the evidence of each attempt. A failed test is not."""

import pytest

import slurmgate
from tests.support.labs import eventually
from tests.support.outcomes import evidence, snapshot
from tests.support.site import Site
from tests.support.site_faults import Starts, admin, run, running

# The first attempt waits to lose its node.
WORK = """
echo "on $SLURMD_NODENAME" | tee where.txt
if mkdir {0} 2>/dev/null; then touch {0}/waiting; sleep 600; fi
"""


@pytest.fixture
def site(make_lab, tmp_path):
    """A lab of its own, where a node that is down stays so until it is resumed."""
    with make_lab(slurm_conf=["ReturnToService=0"]) as lab, Site(lab, tmp_path) as made:
        yield made


def lose_a_node(site, node, *, comes_back, **fields):
    first = site.root.with_suffix(".first")
    with running(site, WORK.format(first), artifact=["where.txt"], retries=2, **fields) as future:
        eventually((first / "waiting").exists)
        admin(site, "scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=broken")
        if comes_back:
            admin(site, "scontrol", "update", f"NodeName={node}", "State=RESUME")
        return future.result()


def test_a_lost_node_is_avoided_and_every_attempt_is_kept(site, tmp_path):
    site.shim("sbatch", 'echo "$*" >> $STATE; exec $REAL "$@"')
    result = lose_a_node(
        site, "n2", comes_back=True, partition="compute-0", avoid_failed_nodes=True
    )

    assert result.passed, result.reason
    calls = site.root.with_suffix(".sbatch").read_text().splitlines()
    assert ["--exclude=n2" in call for call in calls] == [False, True]

    site.resume(output=tmp_path / "resumed", home="second")
    site.finalize(output=tmp_path / "finalized", home="third")
    for output in (site.output, tmp_path / "resumed", tmp_path / "finalized"):
        stored, files = evidence(output, "passed"), snapshot(output)
        assert [(a["number"], a["outcome"]) for a in stored["earlier_attempts"]] == [
            (1, "infrastructure")
        ]
        assert [(j["attempt"], j["nodes"]) for j in stored["jobs"]] == [(1, "n2"), (2, "n3")]
        assert files["attempts/1/job.log"].startswith(b"on n2\n")
        assert files["attempts/1/artifacts/where.txt"] == b"on n2\n"
        assert files["job.log"] == files["artifacts/where.txt"] == b"on n3\n"
    assert len(site.jobs()) == 2


@pytest.mark.extended
def test_the_only_node_is_used_again_when_it_is_back(site):
    result = lose_a_node(site, "n1", comes_back=True, avoid_failed_nodes=True)

    assert result.passed, result.reason
    assert [(job.attempt, job.nodes) for job in result.jobs if job.nodes] == [(1, "n1"), (2, "n1")]


@pytest.mark.extended
def test_a_node_that_stays_down_leads_to_the_fallback(site):
    places = {"preferred_partition": "compute-1", "fallback_partition": "compute-0"}
    result = lose_a_node(site, "n1", comes_back=False, fallback_after="10s", **places)

    assert result.passed, result.reason
    assert site.log() == "on n2\n"


def test_a_node_that_fails_its_prolog_is_not_taken_for_a_person_who_cancels(make_lab, tmp_path):
    prolog = tmp_path / "prolog"
    prolog.write_text('#!/bin/sh\n[ "$SLURMD_NODENAME" != n2 ]\n')
    prolog.chmod(0o755)

    with make_lab(slurm_conf=[f"Prolog={prolog}"]) as lab, Site(lab, tmp_path) as site:
        result = run(site, "echo on $SLURMD_NODENAME", partition="compute-0", retries=1)

        admin(site, "scontrol", "update", "NodeName=n2", "State=RESUME")
        unattended = {"run_key": "unattended", "output": tmp_path / "unattended"}
        admin(site, "scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=elsewhere")
        site.fill("compute-1")
        run(site, "true", partition="compute-1", detach=True, **unattended)
        (job,) = site.jobs("unattended")
        move = ("scontrol", "update", f"JobId={job['id']}", "Partition=compute-0")
        # Recent Slurm turns down some updates for no lasting reason.
        eventually(lambda: lab.run(*move, check=False) and not site.live_jobs("unattended"))
        later = slurmgate.finalize(site.cluster(), "unattended")

    assert (later.outcome, later.complete) == ("infrastructure", True), later.reason
    assert result.passed, result.reason
    (first,) = result.earlier_attempts
    assert (first.outcome, "prolog failed" in first.reason) == ("infrastructure", True)
    assert site.log() == "on n3\n"


def test_a_failed_test_is_never_retried(site):
    starts = Starts(site)
    # 76 is also what the wrapper exits with when a node cannot see the run folder.
    result = run(site, f"{starts.script}; exit 76", retries=2)

    assert (result.outcome, result.exit_code, result.earlier_attempts) == ("failed", 76, ())
    assert len(starts.jobs) == len(site.jobs()) == 1


def test_a_repeated_run_makes_the_retry_that_resume_could_not(site):
    first = site.root.with_suffix(".first")
    command = (WORK.format(first), "--retries=1", "--partition=compute-0")
    killed = site.start(*command)
    eventually((first / "waiting").exists)
    killed.kill()
    admin(site, "scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=broken")
    site.resume(expect=7)
    evidence(site.output, "infrastructure")
    site.cli("gc", *site.connection, "--older-than=0s")

    site.run(*command)

    assert [job["attempt"] for job in evidence(site.output, "passed")["jobs"]] == [1, 2]
    assert (site.output / "attempts/1/job.log").read_text().startswith("on n2\n")
    site.cli("verify", site.output, "--allow-unsigned")
