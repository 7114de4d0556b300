"""`reuse` and timings on a host with no scheduler."""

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
