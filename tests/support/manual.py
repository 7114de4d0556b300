"""Reads the manual's pages, and finds the samples in them."""

import re
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): MarkdownIt().enable("table").parse(path.read_text())
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}


def blocks(page, *languages):
    return [t.content for t in PAGES[page] if t.type == "fence" and t.info in languages]


def inline(page, kind):
    return [child for token in PAGES[page] for child in token.children or () if child.type == kind]


def samples(*languages, having=""):
    found = [
        pytest.param(text, id=f"{page}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(page, *languages))
        if re.search(having, text)
    ]
    assert found
    return found


def calls(script):
    """The arguments of each slurmgate command in some lines of shell."""
    start = r"(?:^|[;(|&])\s*(?:\$ )?(?:\w+=\S* +)*slurmgate ((?:\"[^\"\n]*\"|[^;)|&>\n])+)"
    found = re.findall(start, script.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(arguments, comments=True) for arguments in found]
