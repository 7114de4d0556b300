"""An output folder holds one run, and what others put there stays."""

import pytest

import slurmgate
from tests.support.outcomes import evidence, snapshot


def test_files_of_others_stay_and_another_run_is_turned_away(site, tmp_path):
    (site.output / "artifacts").mkdir(parents=True)
    (site.output / "notes.txt").write_text("mine")
    (site.output / "artifacts" / "earlier").write_text("mine too")
    theirs, cluster = snapshot(site.output), site.cluster()
    request = site.request("echo new > made", artifact=["made"])

    assert slurmgate.run(cluster, request).passed
    evidence(site.output, "passed")
    after = snapshot(site.output)
    assert after.items() >= (theirs | {"artifacts/made": b"new\n"}).items()

    assert slurmgate.run(cluster, request).passed, "the same request attaches"
    with pytest.raises(slurmgate.InputError, match=f"holds the run {site.key}"):
        slurmgate.run(cluster, site.request("true", run_key="other"))
    with pytest.raises(slurmgate.InputError, match=f"holds the run {site.key}"):
        slurmgate.finalize(cluster, "other", output=site.output)
    for output in (site.output, tmp_path / "second"):
        with pytest.raises(slurmgate.RefusedError, match="in use"):
            slurmgate.run(cluster, site.request("echo different", output=output))
    assert snapshot(site.output) == after
    assert len(site.jobs()) == 1


def test_an_artifact_does_not_replace_a_file_of_others(site):
    (site.output / "artifacts").mkdir(parents=True)
    (site.output / "artifacts" / "made").write_text("mine")
    request = site.request("echo new > made", artifact=["made"], detach=True)
    slurmgate.run(site.cluster(), request)

    result = slurmgate.resume(site.cluster(), site.key, output=site.output)

    assert (site.output / "artifacts" / "made").read_text() == "mine"
    assert [omission.path for omission in result.omitted] == ["artifacts/made"]
    assert slurmgate.verify(site.output, allow_unsigned=True).passed


@pytest.mark.parametrize("name", ["result.json", "job.log", "summary.md"])
def test_a_file_of_others_with_one_of_our_names(site, name):
    site.output.mkdir()
    (site.output / name).write_text("{}")
    with pytest.raises(slurmgate.InputError, match="--output"):
        slurmgate.run(site.cluster(), site.request("true"))
    assert snapshot(site.output) == {name: b"{}"}
    assert not site.jobs()


def test_a_report_that_was_there_before_cannot_make_a_pass(site):
    (site.output / "artifacts").mkdir(parents=True)
    (site.output / "artifacts/junit.xml").write_text('<testsuite><testcase name="a"/></testsuite>')
    failing = '<testsuite><testcase name="a"><failure/></testcase></testsuite>'
    request = site.request(f"echo '{failing}' > junit.xml", junit=["junit.xml"])
    assert slurmgate.run(site.cluster(), request).outcome == "unknown"
