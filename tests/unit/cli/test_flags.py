"""Flags and variables, as the values that the API is given."""

import pytest
from click.testing import CliRunner

from slurmgate.cli import commands, running, values
from slurmgate.model.errors import InputError
from slurmgate.model.request import Request

GATE = ["controller_sha", "source_dir", "source_sha", "source_branch", "allow_unreviewed"]
GATE += ["worktree", "pull_request", "repository", "api_url", "approved_by"]
OPTIONS = [option for option in running.run.params if option.param_type_name == "option"]


def request(*arguments, **variables):
    with CliRunner().isolation(env=variables):
        return values.request(running.run.make_context("run", list(arguments)).params)


def test_every_flag_but_the_gates_has_a_variable():
    assert [option.name for option in OPTIONS if not option.envvar] == GATE
    assert request(**{f"SLURMGATE_{name.upper()}": "1" for name in GATE}) == Request()


def test_an_empty_variable_is_unset():
    assert request(**{option.envvar: "" for option in OPTIONS if option.envvar}) == Request()


@pytest.mark.parametrize("flag", [option.opts[0] for option in OPTIONS if not option.is_flag])
def test_an_empty_flag_is_an_error(flag):
    result = CliRunner().invoke(commands, ["run", "--dry-run", flag, "", "--", "true"])
    assert result.exit_code == 2
    assert f"Invalid value for '{flag}'" in result.output


def test_a_second_suite_makes_a_lane_and_is_not_the_one_that_counts():
    assert request("--suite", "red", "--suite", "green").suite == ("red", "green")
    assert request(SLURMGATE_SUITE="red\r\ngreen \n").suite == ("red", "green")
    result = CliRunner().invoke(commands, ["preflight", "--suite", "red", "--suite", "green"])
    assert result.exit_code == 2
    assert "more than once" in result.output


def test_a_suites_variable_is_one_name_and_the_flag_replaces_it():
    assert request(SLURMGATE_SUITE="two words").suite == "two words"
    assert request("--suite", "green", SLURMGATE_SUITE="red").suite == "green"


def test_switches_can_be_turned_off():
    assert request(SLURMGATE_FAIL_FAST="true").fail_fast is True
    assert request(SLURMGATE_FAIL_FAST="0").fail_fast is False
    assert request("--no-fail-fast", SLURMGATE_FAIL_FAST="1").fail_fast is False
    assert not request(SLURMGATE_DETACH="false").detach


def test_the_commands_own_flags_are_left_alone():
    made = request("--gpus", "1", "--", "pytest", "--gpus", "", "-q")
    assert (made.gpus, made.command) == ("1", ("pytest", "--gpus", "", "-q"))


def test_variables_and_secrets_for_the_job():
    made = request("--env", "A=b=c d", "--env", "B=", "--secret", "TOKEN", TOKEN="hunter2")
    assert (made.env, made.secret) == ({"A": "b=c d", "B": ""}, {"TOKEN": "hunter2"})
    assert "hunter2" not in repr(made)
    with pytest.raises(InputError, match="NAME=VALUE"):
        request("--env", "A")


@pytest.mark.parametrize(
    ("variables", "unreviewed"),
    [
        ({"GITHUB_EVENT_NAME": "pull_request"}, True),
        ({"CI_PIPELINE_SOURCE": "merge_request_event"}, True),
        ({"CI_PIPELINE_SOURCE": "parent_pipeline", "CI_MERGE_REQUEST_ID": "7"}, True),
        ({"CI_PIPELINE_SOURCE": "parent_pipeline"}, False),
        ({"GITHUB_EVENT_NAME": "push"}, False),
        ({}, False),
    ],
)
def test_pipelines_of_proposed_changes_are_unreviewed(variables, unreviewed):
    assert values.invocation(variables).unreviewed_pipeline is unreviewed
