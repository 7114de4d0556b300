"""Reports as test runners write them, and as broken or hostile jobs do."""

import contextlib
import io
from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.agent.job import failures
from slurmgate.evidence import junit
from slurmgate.model.result import Failure, Tests

GTEST = """<testsuites tests="4" failures="1" disabled="1" errors="0">
<testsuite name="Sum" tests="4" failures="1" disabled="1">
<testcase name="Good" status="run" result="completed" classname="Sum"/>
<testcase name="Bad" file="sum.cc" line="7" status="run" result="completed" classname="Sum">
<failure message="first" type=""><![CDATA[first]]></failure><failure message="second"/></testcase>
<testcase name="DISABLED_Off" status="notrun" result="suppressed" classname="Sum"/>
<testcase name="Skip" status="run" result="skipped" classname="Sum"/>
</testsuite></testsuites>"""
SUREFIRE = """<testsuite name="App" tests="3" errors="0" skipped="0" failures="1">
<properties><property name="failure" value="x"/></properties>
<testcase name="flaky" classname="App"><flakyFailure message="once"><stackTrace>at</stackTrace>
</flakyFailure><flakyError message="twice"/></testcase>
<testcase name="bad" classname="App"><failure>
  always</failure><rerunFailure message="again"/></testcase>
<testcase name="good" classname="App"><system-out><![CDATA[<failure/>]]></system-out></testcase>
</testsuite>"""
ACCENTED = (
    '<?xml version="1.0" encoding="{}"?>\r\n<testsuite>\r\n'
    '\t<testcase name="café"><error message="né"/></testcase>\r\n</testsuite>\r\n'
)
FORMS = {
    "good": "<testcase name={}/>",
    "skipped": "<testcase name={}><skipped/></testcase>",
    "failed": "<testcase name={}><failure/><error/></testcase>",
}
names = st.text(st.characters(categories=("L", "N", "P", "S")), min_size=1, max_size=8)
cases = st.tuples(st.sampled_from(sorted(FORMS)), names)
suites = st.recursive(
    st.lists(cases, max_size=4), lambda inner: st.lists(inner | cases, max_size=4)
)


def parse(report):
    return junit.parse(io.BytesIO(report.encode() if isinstance(report, str) else report))


def written(item):
    if isinstance(item, tuple):
        return FORMS[item[0]].format(quoteattr(item[1]))
    return f"<testsuite>{''.join(map(written, item))}</testsuite>"


def flattened(item):
    return [item] if isinstance(item, tuple) else [c for inner in item for c in flattened(inner)]


def test_gtest():
    report = parse(GTEST)
    assert report.tests == Tests(4, 1, 2)
    assert report.failures == (Failure("Sum.Bad", "first", "sum.cc", 7),)


def test_surefire_reruns_count_once_and_by_their_last_word():
    report = parse(SUREFIRE)
    assert (report.tests, report.failures) == (Tests(3, 1, 0), (Failure("App.bad", "always"),))


def surefire(declared, *children):
    cases = "".join(f'<testcase name="t{n}">{c}</testcase>' for n, c in enumerate(children))
    return f"<testsuites {declared}><testsuite {declared}>{cases}</testsuite></testsuites>"


@pytest.mark.parametrize(
    ("report", "tests"),
    [
        (surefire('tests="3" failures="2"', "<flakyFailure/>" * 2), Tests(1, 0, 0)),
        (surefire('failures="1" errors="1"', "<flakyFailure/><flakyError/>"), Tests(1, 0, 0)),
        (surefire('tests="1" failures="0"', "<flakyFailure/>", "", ""), Tests(3, 0, 0)),
        (surefire('failures="3"', "<failure/>" + "<rerunFailure/>" * 2, ""), Tests(2, 1, 0)),
        (surefire('failures="3"', "<flakyFailure/>" * 2, ""), Tests(2, 1, 0)),
        (surefire('errors="1"', "<flakyFailure/>"), Tests(1, 1, 0)),
        (surefire('failures="1"', "<flakyFailure/><skipped/>", ""), Tests(2, 1, 1)),
        (surefire("", "<rerunFailure/>", "<rerunError/>"), Tests(2, 2, 0)),
        (surefire("", "<flakyFailure/><failure/>"), Tests(1, 1, 0)),
    ],
)
def test_a_flaky_try_explains_one_declared_failure_of_its_kind_and_no_more(report, tests):
    assert parse(report).tests == tests


def run(number, cases, more='package="reframe"'):
    """A suite with a case for each letter. Those in capitals failed."""
    tags = (f'<testcase name="{c.lower()}">{"<failure/>" * c.isupper()}</testcase>' for c in cases)
    return f'<testsuite name="ReFrame run {number}" {more}>{"".join(tags)}</testsuite>'


@pytest.mark.parametrize(
    ("suites", "tests"),
    [
        ([run(0, "ABc"), run(1, "aB"), run(2, "b")], Tests(3, 0, 0)),
        ([run(0, "Aa"), run(1, "a")], Tests(2, 0, 0)),
        ([run(0, "A"), run(1, "a"), run(0, "B"), run(1, "b")], Tests(2, 0, 0)),
        ([run(0, "A", ""), run(1, "a", "")], Tests(2, 1, 0)),
        ([run(0, "A", ""), run(1, "a")], Tests(2, 1, 0)),
        ([run(0, "A"), run(0, "a")], Tests(2, 1, 0)),
        ([run(0, "A"), run(2, "a")], Tests(2, 1, 0)),
        ([run(0, "A"), run(1, "")], Tests(1, 1, 0)),
        ([run(0, "A"), run(1, "b")], Tests(2, 1, 0)),
        ([run(0, "AA"), run(1, "a")], Tests(3, 2, 0)),
        ([run(0, "a"), run(1, "A")], Tests(2, 1, 0)),
        ([run(0, "Ab", 'package="reframe" failures="2"'), run(1, "a")], Tests(3, 2, 0)),
        ([run(0, "A"), run(1, "a", 'package="reframe" failures="1"')], Tests(1, 1, 0)),
        (["<testsuite>", run(0, "A"), "</testsuite>", run(1, "a")], Tests(2, 1, 0)),
        ([run(0, "Aa", 'tests="1"')], Tests(2, 1, 0)),
        ([run(0, "aa", 'tests="2"')], Tests(2, 0, 0)),
        ([run(0, "aaa", 'tests="1"')], Tests(1, 0, 0)),
    ],
)
def test_a_namesake_hides_a_failure_only_in_a_retry_of_reframe(suites, tests):
    assert parse(f"<testsuites>{''.join(suites)}</testsuites>").tests == tests


runs = st.builds(
    run, st.integers(0, 2), st.text("abAB", max_size=3), st.sampled_from(['package="reframe"', ""])
)


@given(st.lists(runs, max_size=4))
def test_the_node_stops_for_no_runs_that_the_verdict_would_pass(suites):
    report = f"<testsuites>{''.join(suites)}</testsuites>".encode()
    parsed = parse(report)
    assert parsed.tests.failed or not failures.has_failed_test(io.BytesIO(report))
    assert parsed.tests.total >= parsed.tests.failed == len(parsed.failures)


@pytest.mark.parametrize(
    "report",
    [
        '<testsuite xmlns="urn:x"><testcase><failure/></testcase></testsuite>',
        '<j:testsuite xmlns:j="urn:x"><j:testcase><j:error/></j:testcase></j:testsuite>',
        '<testsuites errors="1"><testsuite errors="1"><testsuite errors="1"/></testsuite>'
        "</testsuites>",
        "<testsuite><error>set-up</error></testsuite>",
        '<testsuite><testcase status="failed"/></testsuite>',
        '<testsuite><testcase status="notrun"><skipped/></testcase></testsuite>',
        "<testsuite><testcase><skipped/><failure/></testcase></testsuite>",
    ],
)
def test_one_failure_however_it_is_told(report):
    assert parse(report).tests == Tests(1, 1, 0)


@pytest.mark.parametrize(
    ("declared", "codec"),
    [("UTF-8", "utf-8-sig"), ("UTF-16", "utf-16"), ("UTF-16", "utf-16-be"), ("ISO-8859-1", "l1")],
)
def test_encodings(declared, codec):
    assert parse(ACCENTED.format(declared).encode(codec)).failures == (Failure("café", "né"),)


@pytest.mark.parametrize(
    ("report", "words"),
    [
        ("", "not well-formed"),
        ("<html/>", "its root is <html>"),
        ('<?xml version="1.0" encoding="none"?><testsuite/>', "not well-formed"),
        ('<!DOCTYPE t [<!ENTITY a "x"><!ENTITY b "&a;&a;">]><testsuite>&b;</testsuite>', "DOCTYPE"),
        ('<!DOCTYPE t [<!ENTITY a SYSTEM "absent">]><testsuite>&a;</testsuite>', "DOCTYPE"),
        pytest.param("<testsuite>" * 200, "nested too deeply", id="deep"),
    ],
)
def test_refusals_say_why(report, words):
    with pytest.raises(ValueError, match=words):
        parse(report)


def test_all_failures_are_counted_and_the_first_named():
    report = parse(written([("failed", "x" * 1000)] * 150))
    assert (report.tests.failed, len(report.failures)) == (150, junit.MAX_FAILURES)


@given(suites, st.data())
def test_nested_suites_add_up_and_no_cut_off_report_is_accepted(suite, data):
    kinds, report = [kind for kind, _ in flattened(suite)], written(suite).encode()
    parsed = parse(report)

    assert parsed.tests == Tests(len(kinds), kinds.count("failed"), kinds.count("skipped"))
    assert [f.name for f in parsed.failures] == [n for k, n in flattened(suite) if k == "failed"]
    assert failures.has_failed_test(io.BytesIO(report)) == ("failed" in kinds)
    with pytest.raises(ValueError, match="not well-formed"):
        parse(report[: data.draw(st.integers(0, len(report) - 1))])


@given(st.integers(0, len(GTEST)), st.binary(max_size=8))
def test_the_node_sees_no_failure_in_a_damaged_report_that_the_verdict_would_not(at, junk):
    report, failed = GTEST.encode()[:at] + junk + GTEST.encode()[at:], 0
    with contextlib.suppress(ValueError):
        failed = parse(report).tests.failed
    assert failed or not failures.has_failed_test(io.BytesIO(report))
