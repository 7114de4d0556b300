"""In a lane, a pass stands only for the same artifacts of the suite's needs."""

import pytest

import slurmgate
from tests.support.lanes import config
from tests.support.ssh_keys import make_key


@pytest.mark.extended
def test_a_pass_stands_for_the_same_inputs_only(site):
    made, key = site.lab.home / f"{site.root.name}.made", make_key(site.folder / "key").private
    build = {"command": f"cp {made} wheel", "artifacts": ["wheel"]}
    test = {"command": "grep good $SLURMGATE_JOB_INPUTS/build/wheel", "needs": "build"}
    site.configure(config(build=build, test=test | {"reuse": "1h"}))

    def run(name, wheel, detach=False):
        made.write_text(wheel)
        named = {"output": site.folder / name, "signing_key": key}
        request = site.request(suite="test", run_key=name, detach=detach, **named)
        result = slurmgate.run(site.cluster(), request)
        if detach:  # the test is then started with no checkout
            result = slurmgate.resume(site.cluster(), name, **named)
        return result.outcome, result.suites[-1].reused_from

    assert run("first", "good") == ("passed", None)
    assert run("same", "good", detach=True) == ("passed", "first.test")
    assert run("other", "evil") == ("failed", None)
