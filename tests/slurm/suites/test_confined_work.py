"""What a confined workload can still do, and how it ends."""

import contextlib
import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import slurmgate
from slurmgate import shipped
from slurmgate.agent.job import processes
from tests.support.confined import answers, as_account, mounts, suite, tries
from tests.support.labs import eventually
from tests.support.outcomes import evidence

PYPROJECT = """
[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"

[project]
name = "sample"
dynamic = ["version"]
dependencies = ["idna"]
"""


def processes_of(site):
    """The command line of each process that the run's supervisor started."""
    nonce = json.loads((site.root / f"runs/{site.key}/run.json").read_text())["nonce"]
    found = {}
    for process in processes.find([processes.marker(nonce, 1, 0)]):
        with contextlib.suppress(OSError):
            found[process] = Path(f"/proc/{process[0]}/cmdline").read_bytes()
    return found


def test_it_has_its_gpus_the_network_its_mounts_and_its_variables(site):
    data = site.root.with_suffix(".data")
    as_account(site, f"mkdir -p {data}/in {data}/out; echo weights >{data}/in/file")
    with socket.create_server(("127.0.0.1", 0)) as server:
        allowed = {
            "gpus": "[[ $CUDA_VISIBLE_DEVICES == 0,1 && $SLURM_JOB_ID ]]",
            "network": f"echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]}",
            "read a mount": "grep weights /data/file",
            "write a mount": f"touch {data}/out/made",
            "write its own": 'touch here ~/file /tmp/file /dev/shm/file "$SLURMGATE_JOB_CACHE/a"',
            "read a cache": 'grep sample "$SLURMGATE_JOB_CACHE_ENV/README"',
            "variables": "[[ $MODE == 'a b' && $TOKEN == s3cr3t-value ]]",
            "its name": f"[[ $(id -un) == {as_account(site, 'id -un')} ]]",
            "git": "test -f .git/HEAD",
        }
        denied = {
            "write a read-only mount": "touch /data/file",
            "change a cache": 'chmod u+w "$SLURMGATE_JOB_CACHE_ENV"',
        }
        site.configure(
            "[caches.env]\nkey_files = ['README']\nbuild = 'cp README $SLURMGATE_JOB_CACHE_ENV'\n"
            "[suites.unit]\nconfine = true\nscript = 'job'\ngpus = 2\ncaches = ['env']\n"
            "env = {MODE = 'a b'}\nsecrets = ['TOKEN']\ngit = true\n"
            + mounts(f"{data}/in:/data:ro", data / "out"),
            {"job": tries(allowed | denied) + "\nexit 7\n"},
        )
        site.run(None, env={"TOKEN": "s3cr3t-value"}, expect=1)

    assert answers(site) == dict.fromkeys(allowed, "worked") | dict.fromkeys(denied, "denied")
    assert (data / "out/made").exists()
    assert evidence(site.output, "failed")["exit_code"] == 7


@pytest.mark.extended
@pytest.mark.parametrize("backend", ["slurm", "host"])
def test_preflight_tries_the_node_and_the_suites_mounts(site, backend):
    def check():
        flags = ["--submit", "--suite=unit", "--json", f"--backend={backend}"]
        said = site.cli("preflight", *site.connection, *flags, expect=None).stdout
        return next(each for each in json.loads(said) if each["name"] == "confinement")

    suite(site, "true", mounts("/usr/share:/data:ro"))
    assert check()["detail"] == "the node can confine a workload"
    suite(site, "true", mounts("/no such/$(folder)"))
    found = check()
    assert not found["ok"]
    assert "this node has no /no such/$(folder)" in found["detail"]


@pytest.mark.extended
def test_at_the_time_limit_it_can_say_where_it_hung(site):
    suite(site, "trap 'sleep 1; echo hung here; exit 0' INT; sleep 300", 'time_limit = "8s"')
    site.run(None, "--backend=host", expect=5)
    assert "hung here" in site.log()


@pytest.mark.extended
def test_a_warning_reaches_the_command(site):
    script = "trap 'echo warned; exit 0' USR1; echo begun; while sleep 0.1; do :; done"
    suite(site, script, 'sbatch_args = ["--signal=B:USR1@10"]')
    running = site.start(None).wait_for("begun")
    site.lab.run("scancel", "--batch", "--signal=URG", site.jobs()[0]["id"])
    running.wait(0)
    assert "warned" in site.log()


@pytest.mark.extended
@pytest.mark.parametrize("ending", ["cancel", "killed supervisor"])
def test_no_process_outlives_the_job(site, ending):
    suite(site, "trap '' TERM; (setsid env -i sleep 300 &); echo begun; sleep 300")
    running = site.start(None).wait_for("begun")
    started = eventually(
        lambda: (
            found
            if list((found := processes_of(site)).values()).count(b"sleep\x00300\0") == 2
            else 0
        )
    )
    if ending == "cancel":
        running.process.send_signal(signal.SIGTERM)
    else:
        outermost = min(started, key=processes.age_order)
        supervisor = processes.identify(processes._status(outermost[0])[0])
        assert site.key.encode() in Path(f"/proc/{supervisor[0]}/cmdline").read_bytes()
        processes.send(supervisor, signal.SIGKILL)

    assert running.wait().code != 0
    assert not [each for each in started if processes.identify(each[0]) == each]


@pytest.mark.extended
def test_the_python_recipe_passes_with_its_cache(site, open_folder):
    """Its packages come from a mounted folder, so that the job needs no index."""
    version = as_account(site, "python3 -c 'import sys; print(*sys.version_info[:2], sep=\".\")'")
    wanted = ["packaging", "tomli", "setuptools", "setuptools-scm", "wheel", "pytest", "idna"]
    download = ["download", "--quiet", "--only-binary=:all:", f"--python-version={version}"]
    subprocess.run([sys.executable, "-m", "pip", *download, "-d", open_folder, *wanted], check=True)
    site.configure(
        shipped.example("suite-python.toml")
        + f"confine = true\n{mounts(f'{open_folder}:/wheels:ro')}\n"
        + 'env = {PIP_NO_INDEX = "1", PIP_FIND_LINKS = "/wheels"}\n',
        {"pyproject.toml": PYPROJECT, "src/sample/__init__.py": "import idna\n"},
    )
    for number in (1, 2):
        test = f"import sample\ndef test_it(): assert sample.NUMBER == {number}\n"
        site.repo.commit(
            {"src/sample/__init__.py": f"import idna\nNUMBER = {number}\n", "tests/test_a.py": test}
        )
        output = site.folder / f"out-{number}"
        result = slurmgate.run(site.cluster(), site.request(run_key=f"r{number}", output=output))

        assert result.passed, site.log(output)
        assert (result.workload["confine"], result.tests.total) == (True, 1)
        assert [cache["built"] for cache in site.result(output)["caches"]] == [number == 1]


@pytest.mark.extended
@pytest.mark.parametrize("scratch", [False, True], ids=["shared disk", "scratch"])
def test_each_shard_reads_its_timings_and_inputs_and_no_build_does(site, open_folder, scratch):
    open_folder.chmod(0o1777)
    attempts = f"{site.root}/runs/*/attempt-1"
    allowed = {
        "read the timings": 'grep slow "$SLURMGATE_JOB_TIMINGS"',
        "read an input": 'grep built "$SLURMGATE_JOB_INPUTS/build/dist/wheel"',
    }
    denied = {
        "change the timings": 'chmod u+w "$SLURMGATE_JOB_TIMINGS"',
        "change an input": 'chmod u+w "$SLURMGATE_JOB_INPUTS/build/dist/wheel"',
        "add an input": 'touch "$SLURMGATE_JOB_INPUTS/more"',
    }
    if not scratch:
        denied["see another shard"] = 'ls -d "../work-$((1 - SLURMGATE_JOB_SHARD))"'
    build = {f"build with {n}": f"ls {attempts}/{n}" for n in ("timings.json", "inputs", "script")}
    report = '<testsuite><testcase name="slow" time="9"/></testsuite>'
    site.configure(
        f"[caches.env]\nkey_files = ['deps']\nbuild = '''{tries(build)}'''\n"
        "[suites.build]\nconfine = true\nartifacts = ['dist']\n"
        "command = 'mkdir dist; echo built >dist/wheel'\n"
        "[suites.unit]\nconfine = true\nneeds = ['build']\nscript = 'job'\nshards = 2\n"
        "caches = ['env']\njunit = ['junit.xml']\n" + f"scratch = '{open_folder}'" * scratch,
        {"job": f"{tries(allowed | denied)}\necho '{report}' >junit.xml\n", "deps": "one"},
    )
    site.run(None, "--suite=unit", key="earlier", output=site.folder / "earlier")
    site.repo.commit({"deps": "two"})

    site.run(None, "--suite=unit")

    log = site.log(site.output / "suites/unit")
    assert [log.count(f"{name}: worked") for name in allowed] == [2] * len(allowed)
    assert [log.count(f"{name}: denied") for name in denied] == [2] * len(denied)
    assert [log.count(f"{name}: denied") for name in build] == [1] * len(build)
