"""A lane on a host with no scheduler."""

from tests.support.labs import eventually
from tests.support.lanes import build_then_test, states


def test_a_suite_gets_the_artifacts_of_its_need(host):
    host.configure(build_then_test())
    host.run(None, "--suite", "test")

    assert set(states(host.result()).values()) == {("ended", "passed")}
    assert host.log(host.output / "suites/test") == "wheel\ntool ran\n"


def test_a_skipped_suite_loses_its_secrets_while_another_still_runs(host):
    host.env["TOKEN"] = "a-long-secret-value"
    host.configure(
        '[suites.fails]\ncommand = "false"\n[suites.slow]\ncommand = "sleep 600"\n'
        '[suites.next]\ncommand = "true"\nneeds = ["fails"]\nsecrets = ["TOKEN"]\n'
    )
    host.run(None, "--suite=next", "--suite=slow", "--detach")
    (held,) = host.root.glob(f"runs/{host.key}/secrets-*")

    eventually(lambda: "[next] skipped" in host.resume("--wait=0", expect=9).text)

    assert not held.exists()
    host.finalize("--cancel-if-active")
