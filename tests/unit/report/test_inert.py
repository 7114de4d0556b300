import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmgate.report.sanitize import ControlFilter, MarkerEscaper, inert_json

PARTS = [*":#[ \t\r\nx_\u00a0\u200b\u2003", "::", "##[", "section_", "start", "end:", " " * 20]
texts = st.lists(st.sampled_from(PARTS), max_size=20).map("".join)


def obeyed(text):
    lines = re.split("[\r\n]", text.replace("\u200b", ""))
    return any(
        x.lstrip().startswith("::") or re.search(r"##\[|section_(start|end):", x) for x in lines
    )


@settings(derandomize=True, max_examples=400, deadline=None)
@given(texts, st.integers(1, 9))
def test_no_marker_survives_however_the_text_is_cut(text, step):
    data, escaper = text.encode(), MarkerEscaper()
    shown = b"".join(escaper.feed(data[at : at + step]) for at in range(0, len(data), step))
    assert not obeyed(shown.decode())
    assert shown.replace(b"\\", b"") == data
    assert shown == MarkerEscaper().feed(data)


@settings(derandomize=True, deadline=None)
@given(texts)
def test_json_keeps_its_values(text):
    page = inert_json(json.dumps({"reason": text}, indent=2)).encode()
    assert json.loads(MarkerEscaper().feed(page)) == {"reason": text}


def test_ordinary_text_is_left_alone():
    text = b"tests/a.py::test_b std::vector\n#[derive(Debug)]\n## Title [1]\n: ok\n"
    assert MarkerEscaper().feed(text) == text


@pytest.mark.parametrize(("colour", "shown"), [(True, "\x1b[31mred"), (False, "red")])
def test_only_colours_reach_a_terminal(colour, shown):
    controls = ControlFilter(colour)
    pieces = map(controls.feed, "\x1b[31m\x1b[Kred\x1b]52;c;x\x07")
    assert "".join(pieces) == shown + "\ufffd]52;c;x\ufffd"
