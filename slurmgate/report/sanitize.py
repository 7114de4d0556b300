r"""Escape text, so that a CI runner or a terminal does not treat it as a command.

A backslash breaks each marker, as in `:\:error::` and `##\[error]`. GitHub's `stop-commands` would
not do: it holds for both output streams, which are read in no fixed order, and it outlives a
process that is killed.
"""

import re

# GitHub trims any Unicode space, and its comparisons may pass over invisible characters.
_UNSEEN = rb"[\x00-\x08\x0e-\x1a\x1c-\x1f\x7f-\xff]*+"
_LINE_START = rb"[^\n\r!-~]*+"
_MARKERS = (  # each with a byte that it must contain, which is much faster to search for
    (b":", re.compile(rb"\n" + _LINE_START + rb":" + _UNSEEN + rb"(?=:)")),
    (b"\r", re.compile(rb"\r" + _LINE_START + rb":" + _UNSEEN + rb"(?=:)")),
    (b"#", re.compile(rb"#" + _UNSEEN + rb"#" + _UNSEEN + rb"(?=\[)")),
    (b"_", re.compile(rb"section_(?:start|end)(?=:)")),
)
_GRAPHIC = bytes(range(0x21, 0x7F))
_INVISIBLE = bytes(set(range(256)) - set(_GRAPHIC) - set(b" \t\n\r\x0b\x0c\x1b"))
_SPACES = re.compile(rb"[ \t\x0b\x0c\x1b]+")

# Colours pass. Whatever else a terminal would act on, such as a clipboard write, does not.
_ESCAPE = re.compile("\x1b(?!\\[[0-9;]{0,40}m)")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]")
_ERASE = re.compile("\x1b\\[[012]?K")  # compilers and progress bars write many
_COLOUR = re.compile("\x1b\\[[0-9;]{0,40}m")
_UNFINISHED = re.compile("\x1b(?:\\[[0-9;]{0,40})?\\Z")


class MarkerEscaper:
    """Escapes CI markers in one stream. It buffers nothing, so the stream may end anywhere."""

    def __init__(self) -> None:
        self._before = b"\n"  # the end of what was written, where a marker may have begun

    @property
    def mid_line(self) -> bool:
        return not self._before.endswith(b"\n")

    def feed(self, data: bytes) -> bytes:
        text = self._before + data
        for needed, marker in _MARKERS:
            if needed in text:
                text = marker.sub(lambda found: found[0] + b"\\", text)
        escaped = text[len(self._before) :]
        line = text[max(text.rfind(b"\n"), text.rfind(b"\r"), 0) :]
        seen = _SPACES.sub(b" ", line.translate(None, _INVISIBLE))
        self._before = seen[-16:] + (b"\x80" if line[-1] in _INVISIBLE else b"")
        return escaped


class ControlFilter:
    """Removes terminal control codes from a log that arrives in pieces."""

    def __init__(self, colour: bool) -> None:
        self._colour, self._unfinished = colour, ""

    def feed(self, piece: str) -> str:
        text, self._unfinished = self._unfinished + piece, ""
        if "\x1b" in text:
            if cut := _UNFINISHED.search(text, max(len(text) - 42, 0)):
                text, self._unfinished = text[: cut.start()], cut[0]
            text = _ESCAPE.sub("\ufffd", _ERASE.sub("", text))
            text = text if self._colour else _COLOUR.sub("", text)
        return _CONTROL.sub("\ufffd", text)


def inert_json(text: str) -> str:
    """Respell ASCII JSON, keeping its values, so that `MarkerEscaper` leaves it unchanged."""
    return re.sub(r"(section_(?:start|end)):", r"\1\\u003a", text.replace("##[", r"##\u005b"))
