"""Slurm's commands as sites wrap them: noisy, failing, out of reach or steered by a profile."""

import json

import pytest

import slurmgate
from tests.support.outcomes import Hold
from tests.support.site import Site
from tests.support.site_faults import BOTH, Starts, cancel, run, running

COMMANDS = ("sbatch", "squeue", "scancel", "scontrol", "sinfo", "sacct")
LOST = "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv' >&2"


def greet(site, before, after=""):
    for name in COMMANDS:
        site.shim(
            name,
            f'say() {{ printf "$1"; printf "$1" >&2; }}\nsay \'{before}\'\n'
            f"$REAL \"$@\"; status=$?\nsay '{after}'\nexit $status",
        )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (r"slurm 17.11 is retired. Connection timed out? Call\n4242\n7", r"99\nBye 3"),
        pytest.param(r"Welcome to Cluster3\n", "", marks=pytest.mark.extended),
        pytest.param(r"\033[1mCaf\351 3\r\n\033[0m", r"1;lab\n", marks=pytest.mark.extended),
    ],
)
def test_banners_on_every_command_change_nothing(site, before, after):
    greet(site, before, after)
    checks = slurmgate.preflight(site.cluster(preferred_partition="compute-1"))
    assert [check for check in checks if not check.ok] == []

    site.fill("compute-1")
    places = {"preferred_partition": "absent", "fallback_partition": ["compute-1", "compute-0"]}
    result = run(site, "true", **places, queue_timeout=90)

    assert result.passed, result.reason
    assert "unconfirmed" not in result.reason
    [job] = [job for job in site.jobs(site.key) if job["state"] == "COMPLETED"]
    assert [(j.id, j.state) for j in result.jobs] == [(job["id"], "COMPLETED")]
    events = (site.output / "events.jsonl").read_text()
    assert "no clear answer" not in events
    [submitted] = [e for e in map(json.loads, events.splitlines()) if e["event"] == "submitted"]
    assert job["id"] in submitted.values()


def test_an_id_that_names_another_job_is_not_believed(site):
    [other] = site.fill("compute-0")
    site.shim("sbatch", f'$REAL "$@" >/dev/null && echo "{other};lab"')
    hold = Hold(site)
    run(site, hold.script, detach=True)
    hold.wait()

    result = cancel(site)

    assert result.outcome == "cancelled"
    assert [job.id for job in result.jobs] == [job["id"] for job in site.jobs(site.key)]
    assert [job["id"] for job in site.live_jobs()] == [other]


@pytest.mark.parametrize(
    "ending", [f"{LOST}; exit 1", pytest.param("kill -9 $$", marks=pytest.mark.extended)]
)
def test_a_lost_reply_runs_the_workload_once(site, ending):
    site.shim("sbatch", f'$REAL "$@" >/dev/null; {ending}')
    starts = Starts(site)
    result = run(site, starts.script)

    assert result.passed, result.reason
    assert starts.jobs == [job["id"] for job in site.jobs()] == [result.jobs[0].id]


@pytest.mark.extended
def test_a_job_that_appears_after_its_replacement_does_not_run(site):
    site.shim(
        "sbatch",
        f"""[ -e $STATE ] && exec $REAL "$@"
        printf '%q ' $REAL "$@" > $STATE; {LOST}; exit 1""",
    )
    starts, hold = Starts(site), Hold(site)
    with running(site, f"{starts.script}; {hold.script}") as future:
        hold.wait()
        site.lab.run("bash", f"{site.root}.sbatch")
        hold.release()
        result = future.result()

    assert result.passed, result.reason
    assert len(site.jobs(site.key)) == 2
    assert len(starts.jobs) == 1
    assert not site.live_jobs()


def test_a_failed_query_is_never_read_as_an_end(site):
    site.shim(
        "squeue",
        """[[ $* == *--me* ]] || exec $REAL "$@"
        echo >> $STATE
        case $(wc -l < $STATE) in
            1) echo 'slurm_load_jobs error: Socket timed out' >&2; exit 1;;
            2) echo 'Down for maintenance'; exit 0;;
            3) exit 0;;
        esac
        exec $REAL "$@" """,
    )
    result = run(site, "true")

    assert (result.outcome, result.reason) == ("passed", "The workload exited 0.")
    assert [job.state for job in result.jobs] == ["COMPLETED"]
    assert len(site.jobs()) == 1


def test_an_unknown_state_is_watched_until_it_is_a_known_one(site):
    site.shim(
        "squeue",
        """rows=$($REAL "$@") || exit
        states=(RESV_DEL_HOLD FUTURE_STATE '?' COMPLETED); touch $STATE
        state=${states[$(wc -l < $STATE)]:-COMPLETED}
        grep -q "COMPLETED.*KEY" <<< "$rows" && echo >> $STATE
        echo "${rows//COMPLETED/$state}" """.replace("KEY", site.key),
    )
    result = run(site, "true")

    assert result.passed, result.reason
    assert [job.state for job in result.jobs] == ["COMPLETED"]
    assert site.root.with_suffix(".squeue").read_text().count("\n") >= 4


@pytest.mark.parametrize(
    ("state", "outcome"),
    [
        ("OUT_OF_MEMORY", "failed"),
        pytest.param("FAILED", "unknown", marks=pytest.mark.extended),
        pytest.param("NODE_FAIL", "infrastructure", marks=pytest.mark.extended),
        pytest.param("TIMEOUT", "timed_out", marks=pytest.mark.extended),
    ],
)
def test_exit_0_is_no_pass_unless_slurm_agrees(site, state, outcome):
    site.shim("squeue", f'$REAL "$@" | sed s/COMPLETED/{state}/')
    assert run(site, "true").outcome == outcome


def test_exit_0_is_no_pass_with_a_failure_in_the_report(site):
    report = '<testsuite><testcase name="a"><failure message="no"/></testcase></testsuite>'
    result = run(site, f"echo '{report}' > r.xml", junit=["r.xml"])
    assert (result.outcome, result.exit_code, result.tests.failed) == ("failed", 0, 1)


def test_the_accounts_variables_have_no_effect(make_lab, tmp_path):
    variables = (
        "SQUEUE_FORMAT=%u SQUEUE_FORMAT2=name SQUEUE_PARTITION=compute-0 SQUEUE_STATES=S "
        "SQUEUE_USERS=nobody SBATCH_PARTITION=compute-0 SBATCH_WAIT=1 SBATCH_ARRAY_INX=1-3 "
        "SBATCH_EXPORT=NONE SCANCEL_STATE=PENDING SCANCEL_INTERACTIVE=1 SINFO_PARTITION=none "
        "SLURM_CLUSTERS=other SLURM_TIME_FORMAT=relative"
    )
    with make_lab(sshd_config=[f"SetEnv {variables}"]) as lab, Site(lab, tmp_path) as site:
        result = run(site, "echo $SLURM_JOB_PARTITION", run_key="first", output=tmp_path / "first")
        assert result.passed, result.reason
        assert site.log(tmp_path / "first") == "compute-1\n"

        hold = Hold(site)
        run(site, hold.script, detach=True, **BOTH)
        hold.wait()
        assert cancel(site).outcome == "cancelled"
        assert [job["state"] for job in site.jobs(site.key)] == ["CANCELLED"]


def test_slurm_off_the_path_is_found_or_the_fix_is_named(make_lab, tmp_path):
    with make_lab(sshd_config=["SetEnv PATH=/usr/bin:/bin"]) as lab, Site(lab, tmp_path) as site:
        if lab.program("squeue").resolve().parent.as_posix() in ("/usr/bin", "/bin"):
            pytest.skip("this machine has Slurm on every PATH")
        folder = lab.program("squeue").parent
        result = run(site, "true", run_key="missing", output=tmp_path / "missing")
        assert result.outcome == "infrastructure"
        assert "bin_dir" in result.reason

        request = site.request("true", run_key="named", output=tmp_path / "named")
        assert slurmgate.run(site.cluster(bin_dir=str(folder)), request).passed

        (lab.home / ".bash_profile").write_text(f"PATH=$PATH:{folder}\nprintf 'Welcome 3'\n")
        result = run(site, "squeue --version")
        assert result.passed, result.reason
