"""`reuse` and timings on a host with no scheduler."""

import pytest

from tests.support.labs import eventually
from tests.support.ssh_keys import make_key

SUITE = """
[suites.unit]
command = '''cat "${SLURMGATE_JOB_TIMINGS:-/dev/null}"
echo '<testsuite><testcase name="a" time="2"/></testsuite>' > junit.xml'''
junit = ["junit.xml"]
reuse = "1h"
"""


def test_a_pass_is_reused_and_the_next_job_gets_its_timings(host):
    host.env["SLURMGATE_SIGNING_KEY"] = make_key(host.folder / "signing-key").private
    host.configure(SUITE)
    second, third = host.folder / "second", host.folder / "third"

    host.run(None)
    host.run(None, key="second", output=second)
    host.run(None, "--no-reuse", key="third", output=third)

    assert (host.result(second)["reused_from"], host.result(second)["jobs"]) == (host.key, [])
    assert '{"a": 2.0}' in host.log(third)


@pytest.mark.parametrize("late", ["pass", "failure without the key"])
def test_a_failure_withdraws_a_pass_however_the_two_are_collected(host, late):
    host.env["SLURMGATE_SIGNING_KEY"] = make_key(host.folder / "signing-key").private
    broken, ran = host.folder / "broken", host.folder / "ran"
    command = f"code=0; [ ! -e {broken} ] || code=1; touch {ran}; exit $code"
    host.configure(f'[suites.unit]\nreuse = "1h"\ncommand = "{command}"\n')

    def named(key):
        return {"key": key, "output": host.folder / key}

    host.run(None, *["--detach"] * (late == "pass"), **named("good"))
    eventually(ran.exists)
    broken.touch()
    host.run(None, "--no-reuse", "--detach", **named("bad"))
    host.resume(
        expect=1, env={} if late == "pass" else {"SLURMGATE_SIGNING_KEY": ""}, **named("bad")
    )
    host.resume(**named("good"))

    host.run(None, expect=1, **named("still-bad"))
    broken.unlink()
    host.run(None, **named("mended"))
    host.run(None)
    assert host.result()["reused_from"] == "mended"
