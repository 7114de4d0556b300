"""What JUnit reports do to the verdict of a workload that exits 0."""

import slurmgate
from tests.support.outcomes import evidence

GOOD = '<testcase name="good"/>'
SKIPPED = '<testcase name="later"><skipped/></testcase>'
BAD = '<testcase name="bad"><error message="no GPU"/></testcase>'


def writing(cases):
    return f"echo '<testsuite>{cases}</testsuite>' > junit.xml"


def test_a_committed_report_counts_only_once_it_is_written_again(site):
    site.repo.commit({"junit.xml": f"<testsuite>{GOOD}</testsuite>"})
    script = f"if [ $SLURMGATE_JOB_SHARD = 0 ]; then {writing(GOOD * 2)}; fi"
    result = slurmgate.run(site.cluster(), site.request(script, junit=["junit.xml"], shards=2))

    assert [part.outcome for part in result.shards] == ["passed", "unknown"]
    assert "was committed" in result.reason
    assert result.tests.total == 2


def test_a_failing_missing_cut_off_or_skipping_report_is_no_pass(site):
    cut_off = f"echo '<testsuite>{GOOD}' > junit.xml"
    cases = [writing(GOOD + BAD), "true", cut_off, writing(GOOD + SKIPPED)]
    branches = " ".join(f"{n}) {case};;" for n, case in enumerate(cases))
    script = f"case $SLURMGATE_JOB_SHARD in {branches} esac"
    request = site.request(script, junit=["junit.xml"], allow_skips=False, shards=4)
    result = slurmgate.run(site.cluster(), request)

    assert evidence(site.output, "failed")["exit_code"] == 0
    assert [part.outcome for part in result.shards] == ["failed", "unknown", "unknown", "failed"]
    words = ["1 of 2 tests failed", "is missing", "not well-formed", "skipped"]
    assert all(word in part.reason for word, part in zip(words, result.shards, strict=True))


def test_skipped_tests_do_not_count_towards_the_least_number(site):
    request = site.request(writing(GOOD + SKIPPED), junit=["*.xml"], min_tests=2)
    result = slurmgate.run(site.cluster(), request)

    assert result.outcome == "failed"
    assert "requires 2" in result.reason
