"""Every back end starts the workload in its workdir, and collects from there and beyond."""

CONFIG = """
[suites.core]
workdir = "packages/the core"
exclude = ["docs"]
setup = "cat name"
command = ["sh", "-ec", "test ! -e ../../docs; cp report junit.xml; cp name ../../copy"]
junit = ["junit.xml"]
artifacts = ["../../copy"]
"""
REPORT = '<testsuite><testcase name="t"/></testsuite>'


def test_the_workload_starts_in_its_workdir(target):
    files = {"packages/the core/name": "core\n", "packages/the core/report": REPORT, "docs/a": ""}
    target.add_suites(CONFIG, files)

    target.run(None)

    assert (target.log(), target.result()["tests"]["total"]) == ("core\n", 1)
    assert (target.output / "artifacts/packages/the core/junit.xml").read_text() == REPORT
    assert (target.output / "artifacts/copy").read_text() == "core\n"
