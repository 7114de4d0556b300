"""What is asked of RunPod, and how long a pod may bill without starting."""

import shlex
from pathlib import Path

import pytest
import yaml

from tests.support.runpod.account import NEEDS_ROOT
from tests.support.runpod.service import LARGE
from tests.support.runpod.wire import problem

pytestmark = NEEDS_ROOT


def test_one_failure_of_the_catalog_sends_no_short_name(account):
    account.api.inject("catalog", problem(502, "bad gateway"))

    account.run("true", "--gpus", "h100:8")

    assert [call.body["gpu"]["id"] for call in account.api.seen("create")] == [LARGE]


def test_the_catalog_is_asked_again_after_an_outage(account):
    api = account.api
    api.inject("catalog", problem(502, "bad gateway"), times=None)
    run = account.start("true", "--gpus", "h100:8").wait_for("unknown type h100")

    api.mend()

    run.wait(0)
    assert [pod.body["gpu"]["id"] for pod in api.made] == [LARGE]


def test_a_private_image_has_its_settings_and_a_bound_on_its_start(account):
    account.api.boots = False
    account.configure_pods(
        image="registry.example/team/ci:1",
        registry="cred-1",
        min_cuda_version="12.10",
        data_centers=["EU-RO-1", "US-TX-3"],
        start_timeout="1s",
    )

    run = account.run("true", "--gpus", "1", expect=7)

    [pod] = account.api.made
    assert (pod.body["registry"], pod.body["gpu"]["minCudaVersion"]) == ("cred-1", "12.10")
    assert pod.body["dataCenterIds"] == ["EU-RO-1", "US-TX-3"]
    assert (pod.status, account.result()["outcome"]) == ("TERMINATED", "infrastructure")
    assert "start_timeout" in run.text


@pytest.mark.parametrize(
    "setting",
    [
        {"min_cuda_version": 12.4},
        {"registry": "a b"},
        {"data_centers": [7]},
        {"start_timeout": "x"},
    ],
    ids=str,
)
def test_a_bad_setting_is_named_before_any_call(account, setting):
    account.configure_pods(**setting)

    assert f"[runpod] {min(setting)} is" in account.run("true", "--gpus", "1", expect=2).text
    assert not account.api.calls


def test_the_scheduled_gc_example_removes_a_stopped_pod(account):
    workflow = yaml.safe_load((Path(__file__).parents[2] / "examples/github-gc.yml").read_text())
    _, *arguments = shlex.split(workflow["jobs"]["gc"]["steps"][-1]["run"])
    account.run("sleep 600", "--gpus", "1", "--detach", expect=None)
    [pod] = account.api.made
    account.api.halt(pod, "EXITED")

    account.cli(*arguments, home="elsewhere")

    assert pod.status == "TERMINATED"
