"""What an auditor is told about the source is true."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
SOURCE = ROOT / "slurmgate"
SECURITY = (ROOT / "SECURITY.md").read_text()


def rows_under(heading):
    section = SECURITY.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return dict(re.findall(r"(?m)^\| (?!Promise)(\w+) \| (.*) \|$", section))


def lines_named_for(promise):
    """Each line of the named definitions. Raises KeyError for a name that is not there."""
    lines = set()
    for part in rows_under("Where each promise is enforced")[promise].split(";"):
        file, *names = re.findall(r"`([^`]+)`", part)
        module = ast.parse((SOURCE / file).read_text())
        assert names
        for name in names:
            node = module
            for word in name.split("."):
                node = {getattr(child, "name", None): child for child in node.body}[word]
            lines |= {(file, line) for line in range(node.lineno, node.end_lineno + 1)}
    return lines


@pytest.mark.parametrize("promise", rows_under("What is promised"))
def test_each_promise_names_functions_that_exist(promise):
    assert lines_named_for(promise)


def test_four_promises_can_be_checked_in_1500_lines():
    lines = set().union(*map(lines_named_for, ("Exact", "Pinned", "Once", "Honest")))
    assert len(lines) <= 1500


def test_only_the_verdict_modules_decide_an_outcome():
    """Elsewhere, an outcome may be compared with or looked up, and a verdict only passed on."""
    deciding = []
    verdicts = {SOURCE / "controller/verdict.py", SOURCE / "controller/lane_verdict.py"}
    for path in sorted(set(SOURCE.rglob("*.py")) - verdicts):
        for parent in ast.walk(ast.parse(path.read_text())):
            reading = isinstance(parent, ast.Compare | ast.Dict | ast.MatchValue)
            for node in () if reading else ast.iter_child_nodes(parent):
                named = isinstance(node, ast.Attribute) and ast.unparse(node.value) == "Outcome"
                if named or (
                    isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Verdict")
                ):
                    deciding.append(f"{path.relative_to(SOURCE)}:{node.lineno}")
    assert deciding == []
