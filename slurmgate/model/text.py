"""Decode users' files, and format untrusted text safely for messages."""

import codecs
import difflib
import re
import unicodedata
from collections.abc import Iterable

from slurmgate.model.errors import InputError

# C0 and C1 controls, line separators, bidirectional overrides and undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def decode(data: bytes, what: str, limit: int) -> str:
    """Decode a file that a person saved. Drop any BOM, and use Unix line ends."""
    if len(data) > limit:
        raise InputError(f"{what} is larger than {size_text(limit)}, the most that is read.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{what} is not UTF-8 (line {line}). Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str, limit: int = 2000) -> str:
    """Return the text as one line with control characters escaped, cut to `limit`."""
    shown = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text[:limit])
    return shown + "..." if len(text) > limit else shown


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known name, or else lists them all."""
    names = sorted(known)
    spellings = {_folded(name): name for name in names}
    typed = _folded(wrong[:200])
    longer = [name for name in spellings if name.startswith(f"{typed}_")]
    if nearest := longer or difflib.get_close_matches(typed, spellings, n=1):
        return f"Did you mean {spellings[nearest[0]]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("-", "_")


def wait_text(partition: str | None, reason: str, explanation: str) -> str:
    """Say why a job waits, adding the scheduler's own reason unless it is "None"."""
    word = "" if reason == "None" else reason
    why = f"{explanation} ({word})" if explanation and word else explanation or word
    return "waiting" + (f" in {partition}" if partition else "") + (f": {why}" if why else "")


def size_text(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{round(count, 1):g} {unit}"
        count /= 1024
    return f"{round(count, 1):g} TiB"
