"""A lane on a host with no scheduler."""

from tests.support.lanes import build_then_test, states


def test_a_suite_gets_the_artifacts_of_its_need(host):
    host.configure(build_then_test())
    host.run(None, "--suite", "test")

    assert set(states(host.result()).values()) == {("ended", "passed")}
    assert host.log(host.output / "suites/test") == "wheel\ntool ran\n"
