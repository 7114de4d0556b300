"""Replaces secret values in a stream, however the stream is split into reads."""

from typing import Iterable, List, Tuple

MASK = b"***"

_SHORTEST_LINE = 4  # masking a lone brace from a JSON secret would only ruin the log


def spellings(values: Iterable[str]) -> List[bytes]:
    """List the texts to mask: each value, and each line of it, as programs reformat lines."""
    found = set()
    for value in values:
        found.add(value.strip())
        found.update(x.strip() for x in value.splitlines() if len(x.strip()) >= _SHORTEST_LINE)
    found.update([text.replace("'", "'\\''") for text in found])  # as `set -x` prints it
    return sorted(text.encode("utf-8", "surrogateescape") for text in found if text)


class Masker:
    def __init__(self, values: Iterable[str]) -> None:
        self._secrets = spellings(values)
        self._held = b""  # output held back because it may be the start of a secret
        self._covered = 0  # how many of those bytes an earlier mask already covers

    def feed(self, data: bytes, last: bool = False) -> bytes:
        if not self._secrets:
            return data
        text = self._held + data
        cut = len(text) if last else min(_unfinished(text, secret) for secret in self._secrets)
        pieces, done = [], self._covered
        for start, end in self._spans(text):
            if start >= cut:
                break
            if start >= done:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        pieces.append(text[done:cut])
        self._held, self._covered = text[cut:], max(done - cut, 0)
        return b"".join(pieces)

    def _spans(self, text: bytes) -> List[Tuple[int, int]]:
        spans = []
        for secret in self._secrets:
            start = text.find(secret)
            while start >= 0:
                spans.append((start, start + len(secret)))
                start = text.find(secret, start + 1)
        return sorted(spans)


def _unfinished(text: bytes, secret: bytes) -> int:
    """Find where a partial secret starts at the end of the text, or return the text's length."""
    start = text.find(secret[:1], max(len(text) - len(secret) + 1, 0))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[:1], start + 1)
    return len(text) if start < 0 else start
