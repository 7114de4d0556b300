"""click's own test suite, as the job."""

import re

import pytest

import slurmgate
from tests.support.outcomes import evidence
from tests.support.projects import click_project


@pytest.mark.extended
def test_clicks_suite_runs_and_its_report_comes_back(site, lab, tmp_path):
    click = click_project(lab, tmp_path)
    request = site.request(
        f"{click.pytest} -q --junitxml=junit.xml",
        controller_dir=click.repo.path,
        junit=["junit.xml"],
        min_tests=500,
    )
    result = slurmgate.run(site.cluster(), request)

    assert result.passed, site.log()[-4000:]
    evidence(site.output, "passed")
    ran = re.findall(r"(\d+) (?:passed|xfailed)", site.log().splitlines()[-1])  # xfail is no skip
    assert result.tests.total - result.tests.skipped == sum(map(int, ran))
    report = (site.output / "artifacts" / "junit.xml").read_text()
    assert report.count("<testcase ") == result.tests.total
