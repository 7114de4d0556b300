"""Reports that real test runners write mean to slurmgate what they mean to the runner."""

import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from slurmgate.agent.job import failures
from slurmgate.evidence import junit
from slurmgate.model.result import Failure, Tests

PROGRAMS = Path(sys.executable).parent  # those that requirements/dev.txt pins

PYTEST_SUITE = """
import itertools, pytest
tries = {name: itertools.count() for name in ("flaky", "skip", "exit")}
def test_good(): pass
def test_bad(): assert 1 == 2
def test_error(no_such_fixture): pass
def test_skip(): pytest.skip()
def test_flaky(): assert next(tries["flaky"]) == 2
def test_fails_then_skips():
    assert next(tries["skip"])
    pytest.skip()
def test_fails_then_exits():
    assert next(tries["exit"])
    pytest.exit("enough", 0)
@pytest.mark.xfail
def test_expected(): assert False
@pytest.mark.xfail(run=False)
def test_expected_and_not_run(): assert False
@pytest.mark.xfail
def test_unexpected(): pass
@pytest.mark.xfail(strict=True)
def test_strictly_unexpected(): pass
"""
CTEST_SUITE = """
function(test name command)
  add_test(${name} ${command})
  if(ARGN)
    set_tests_properties(${name} PROPERTIES ${ARGN})
  endif()
endfunction()
test(good true)
test(expected false WILL_FAIL TRUE)
test(off true DISABLED TRUE)
test(skip_by_code false SKIP_RETURN_CODE 1)
test(skip_by_output pwd SKIP_REGULAR_EXPRESSION /)
test(bad false FIXTURES_SETUP data)
test(bad_fixture true FIXTURES_REQUIRED data)
test(bad_unbuilt ./unbuilt)
test(bad_configuration NOT_AVAILABLE)
test(bad_files true REQUIRED_FILES absent)
test(bad_folder true WORKING_DIRECTORY /dev/null/absent)
test(bad_property true TIMEOUT_SIGNAL_NAME NONE)
test(bad_resources true RESOURCE_GROUPS gpus:2)
"""
ONE_GPU = {"version": {"major": 1, "minor": 0}, "local": [{"gpus": [{"id": "0"}]}]}
REFRAME_SUITE = """
import reframe as rfm
from reframe.core.builtins import run_after, sanity_function
from reframe.core.runtime import runtime

class Base(rfm.RunOnlyRegressionTest):
    valid_systems = valid_prog_environs = ["*"]
    executable = "true"
    @sanity_function
    def check(self): return self.passes()
    def passes(self): return True

@rfm.simple_test
class Good(Base): pass

@rfm.simple_test
class Bad(Base):
    def passes(self): return False

@rfm.simple_test
class Flaky(Base):
    def passes(self): return runtime().current_run > 0

@rfm.simple_test
class Waiting(Base):
    @run_after("init")
    def wait(self): self.depends_on("Flaky")
"""


def produce(folder, program, *arguments):
    """Run a test runner and read its r.xml. Its exit status and the node must agree with that."""
    variables = {"PATH": os.defpath, "HOME": str(folder), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    argv = [PROGRAMS / program, *arguments]
    done = subprocess.run(
        argv, cwd=folder, env=variables, capture_output=True, text=True, check=False
    )
    assert (folder / "r.xml").exists(), done.stdout + done.stderr
    data = (folder / "r.xml").read_bytes()
    report = junit.parse(io.BytesIO(data))
    assert bool(report.tests.failed) == bool(done.returncode), done.stdout
    assert report.tests.failed or not failures.has_failed_test(io.BytesIO(data))
    return report, done.stdout


def run_pytest(folder, names, *options):
    (folder / "test_it.py").write_text(PYTEST_SUITE)
    chosen = [f"test_it.py::test_{name}" for name in names.split()]
    return produce(folder, "pytest", "--junitxml=r.xml", *options, *chosen)[0]


def test_pytest(tmp_path):
    report = run_pytest(tmp_path, "good bad error skip strictly_unexpected")
    assert report.tests == Tests(5, 3, 1)
    assert report.failures[0] == Failure("test_it.test_bad", "assert 1 == 2")


def test_an_expected_failure_ran_unless_pytest_was_told_not_to_run_it(tmp_path):
    report = run_pytest(tmp_path, "expected unexpected expected_and_not_run")
    assert report.tests == Tests(3, 0, 1)


@pytest.mark.parametrize("suite_name", ["pytest", "renamed"])
def test_a_test_that_pytest_ran_again_counts_once_and_by_its_last_try(tmp_path, suite_name):
    options = ["-p", "rerunfailures", "--reruns=2", "-o", f"junit_suite_name={suite_name}"]
    assert run_pytest(tmp_path, "flaky fails_then_skips", *options).tests == Tests(2, 0, 1)
    assert run_pytest(tmp_path, "flaky bad", *options).tests == Tests(2, 1, 0)


def test_only_a_test_that_passed_on_a_rerun_is_flaky(tmp_path):
    names = "good flaky bad fails_then_skips"
    (name,) = run_pytest(tmp_path, names, "-p", "rerunfailures", "--reruns=2").flaky
    assert name.endswith("flaky")


def test_a_test_that_pytest_never_finished_did_not_pass(tmp_path):
    report = run_pytest(tmp_path, "good fails_then_exits", "-p", "rerunfailures", "--reruns=2")
    assert (report.tests, report.flaky) == (Tests(1, 0, 0), ())


def run_ctest(folder, *options):
    (folder / "CTestTestfile.cmake").write_text(CTEST_SUITE)
    (folder / "gpus.json").write_text(json.dumps(ONE_GPU))
    files = ["--resource-spec-file", "gpus.json", "--output-junit", "r.xml"]
    return produce(folder, "ctest", *files, *options)


def test_all_that_ctest_counts_as_failed_has_failed(tmp_path):
    report, output = run_ctest(tmp_path)
    listed = re.findall(r"\d+ - (\w+)", output.partition("The following tests FAILED:")[2])
    assert sorted(failure.name for failure in report.failures) == sorted(listed)
    assert report.tests == Tests(13, 8, 3)


def test_ctests_skips_and_disabled_tests_are_no_failures(tmp_path):
    assert run_ctest(tmp_path, "--exclude-regex", "^bad")[0].tests == Tests(5, 0, 3)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("options", "tests", "failed"),
    [
        ("--max-retries=2 --exclude=Bad", Tests(3, 0, 0), []),
        ("--max-retries=2", Tests(4, 1, 0), ["Bad"]),
        ("--reruns=1 --exclude=Bad", Tests(6, 1, 1), ["Flaky"]),
    ],
)
def test_reframes_retries_replace_a_failure_and_its_reruns_do_not(tmp_path, options, tests, failed):
    (tmp_path / "checks.py").write_text(REFRAME_SUITE)
    arguments = ["--checkpath=checks.py", "--run", "--report-junit=r.xml", *options.split()]
    report, _ = produce(tmp_path, "reframe", *arguments)
    assert report.tests == tests
    assert [re.search(r"\.py\.(\w+)", failure.name)[1] for failure in report.failures] == failed
