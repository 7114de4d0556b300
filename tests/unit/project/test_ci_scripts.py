"""The action's scripts and the client shim, without act."""

import os
import shutil

import pytest

from tests.support.ci_scripts import SCRIPTS, call, step_variables


@pytest.fixture
def variables(tmp_path):
    return step_variables(tmp_path)


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def run_flags(variables, tmp_path):
    """Runs run.sh with a slurmgate that prints its arguments."""
    shutil.copytree(SCRIPTS / "action", tmp_path / "scripts")
    write_program(tmp_path / "scripts/slurmgate.sh", r'printf "%s\0" "$@"')

    def run(**inputs):
        given = {f"ACTION_{name.upper()}": value for name, value in inputs.items()}
        return call(tmp_path / "scripts/run.sh", env=variables | given, cwd=tmp_path)

    return run


def test_inputs_stay_text(run_flags):
    arguments = "\ufeff--gpus\t1 \\\r\n --env 'A=é b'\r\n\r\n-- echo $HOME `id` * ';' '' #1"
    done = run_flags(run_key="k", output="a b", suite="$(id)", backend="", arguments=arguments)
    assert done.stdout.split("\0")[:-1] == [
        *("run", "--run-key=k", "--output=a b", "--suite=$(id)", "--gpus", "1", "--env", "A=é b"),
        *("--", "echo", "$HOME", "`id`", "*", ";", "", "#1"),
    ]


def test_legs_of_one_run_get_their_own_keys_and_folders(run_flags):
    first, second = (run_flags().stdout.split("\0")[1:3] for _ in range(2))
    assert first[0].startswith("--run-key=gh-12-3-")
    assert not set(first) & set(second)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("--env 'A=b", "inside a quote"), ("x" * 70_000, "over 65536"), ("--detach", "--detach")],
    ids=["quote", "size", "detach"],
)
def test_bad_arguments_start_nothing(run_flags, arguments, cause):
    done = run_flags(arguments=arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_a_failed_install_saw_no_secret_and_is_not_a_failed_test(variables, tmp_path):
    write_program(tmp_path / "python", f'[[ $2 == -c ]] || {{ env >"{tmp_path}/seen"; exit 1; }}')
    variables |= {"PYTHON": str(tmp_path / "python"), "PIP_TIMEOUT": "9"}
    secrets = dict.fromkeys(("SLURM_SSH_KEY", "HF_TOKEN", "INPUT_SSH_KEY"), "hidden-value")
    assert call("slurm-client.sh", "--version", env=variables | secrets).returncode == 7
    seen = (tmp_path / "seen").read_text()
    assert "PIP_TIMEOUT=9" in seen
    assert "hidden-value" not in seen
    assert not list((tmp_path / "slurmgate-client").iterdir())


def test_a_copied_shim_becomes_the_slurmgate_on_path(tmp_path):
    shim = tmp_path / "scripts/slurm-client.sh"
    shim.parent.mkdir()
    shutil.copy(SCRIPTS / shim.name, shim)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/dirname").symlink_to(shutil.which("dirname"))
    variables = {"PATH": str(tmp_path / "bin"), "PYTHONPATH": "."}
    missing = call(shim, "run", env=variables)
    assert missing.returncode == 2
    assert "not on PATH" in missing.stderr

    write_program(tmp_path / "bin/slurmgate", 'printf "%s|" "$PPID" "$PYTHONPATH" "$@"; exit 5')
    done = call(shim, "run", "a b", env=variables)
    assert (done.returncode, done.stdout) == (5, f"{os.getpid()}||run|a b|")


@pytest.mark.extended
def test_the_shim_installs_its_checkout_once(tmp_path):
    variables = os.environ | {"RUNNER_TEMP": str(tmp_path)}
    for _ in range(2):
        done = call("slurm-client.sh", "--version", env=variables, cwd=tmp_path)
        assert done.stdout.startswith("slurmgate, version"), done.stderr
    assert len(list(tmp_path.glob("slurmgate-client/environment.*"))) == 1


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"MODE": "detach"}, "must be run, submit"),
        ({"MODE": "collect"}, "needs the run-key"),
        ({"MODE": "cancel", "RUN_KEY": "k", "SUITE": "unit"}, "Leave out"),
        ({"WAIT": "1h"}, "needs mode: collect"),
        ({"MODE": "sync"}, "needs the input branch"),
        ({"MODE": "sync", "BRANCH": "main", "SUITE": "unit"}, "Leave out"),
        ({"BRANCH": "main"}, "needs mode: sync"),
    ],
)
def test_inputs_that_do_not_fit_the_mode_are_refused(tmp_path, inputs, cause):
    given = {f"ACTION_{name}": value for name, value in inputs.items()}
    done = call("action/run.sh", env=step_variables(tmp_path) | given)
    assert done.returncode == 2
    assert cause in done.stderr
