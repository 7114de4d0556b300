import json
import os
import re
import signal
import subprocess

from tests.support.command import SLURMGATE
from tests.support.labs import eventually

SCRIPT = r"""
printf '::error::a\nb\r ::add-mask::c\nd ##[error]e\nsection_end:1:x\r\033[0K\n'
echo '<testsuite><testcase name="t"><failure message="##[error]f"/></testcase></testsuite>' > r.xml
"""


def step(site, name):
    files = {n: site.folder / f"{name}.{n}" for n in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    return {"GITHUB_ACTIONS": "true"} | {n: str(path) for n, path in files.items()}, *files.values()


def commands(text):
    assert "##[" not in text
    return re.findall(r"(?m)^\s*::([\w-]+)", text)


def test_a_failing_run_on_github(site):
    env, outputs, page = step(site, "run")
    run = site.run(SCRIPT, "--junit", "r.xml", "--json", env=env, expect=1)
    assert commands(run.text) == ["group", "endgroup", "group", "endgroup", "error"]
    assert ":\\:error::a\n" in run.stderr
    assert json.loads(run.stdout)["failures"][0]["message"] == "##[error]f"
    job = site.result()["jobs"][-1]
    assert outputs.read_text().splitlines() == [
        "outcome=failed",
        f"job-id={job['id']}",
        f"partition={job['partition']}",
        "image-sha256=",
        f"evidence-path={site.output}",
    ]
    assert "Failed tests" in page.read_text()

    env, again, page = step(site, "finalize")
    assert commands(site.finalize(env=env).text) == []
    assert again.read_text() == outputs.read_text()
    assert not page.exists()
    site.finalize(env=env, output=site.folder / "fresh")
    assert "Failed tests" in page.read_text()
    logs = site.cli("logs", *site.connection, "--run-key", site.key)
    assert commands(logs.text) == []
    assert "d ##\\[error]e" in logs.stdout


def test_sections_on_gitlab(site):
    run = site.run(SCRIPT, env={"GITLAB_CI": "true"})
    assert re.findall(r"section_(start|end):\d+:(\w+)", run.text) == [
        (edge, f"slurmgate_{name}") for name in ("prepare", "log") for edge in ("start", "end")
    ]


def start(site, script, **streams):
    argv = [
        *SLURMGATE,
        "run",
        *site.connection,
        "--output",
        site.output,
        "--",
        "bash",
        "-c",
        script,
    ]
    env = {"PATH": os.environ["PATH"], "HOME": str(site.folder)}
    return subprocess.Popen(argv, cwd=site.repo.path, env=env, stdout=subprocess.PIPE, **streams)


def test_a_signal_cancels_while_nobody_reads(site):
    with start(site, "seq 300000; sleep 600", stderr=subprocess.STDOUT) as process:
        try:
            eventually(lambda: (site.output / "job.log").exists() and "300000" in site.log())
            process.send_signal(signal.SIGTERM)
            assert process.wait(100) == 143
        finally:
            process.kill()
    eventually(lambda: not site.live_jobs())


def test_a_closed_output_leaves_the_run_alone(site):
    with start(site, "seq 1000", stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"passed" in process.stderr.read()
    assert process.returncode == 0
    assert site.log().endswith("1000\n")
