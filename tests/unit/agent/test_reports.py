"""Secrets are masked in a workload's reports."""

import pytest

from slurmgate.agent.job import reports


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "latin-1"])
def test_a_report_is_masked_in_its_own_encoding(tmp_path, encoding):
    report = tmp_path / "junit.xml"
    report.write_text("<failure>é clé&amp;1</failure>", encoding)
    assert reports.mask(str(tmp_path), ["*.xml"], ["clé&1"])
    assert report.read_text(encoding) == "<failure>é ***</failure>"
