"""Merges the logs of several shards into one, a whole line at a time."""

_LONGEST_LINE = 16 << 10


class Labeller:
    def __init__(self) -> None:
        self._unfinished: dict[int, bytes] = {}

    def feed(self, shard: int, data: bytes) -> bytes:
        text = self._unfinished.pop(shard, b"") + data
        lines, newline, rest = text.rpartition(b"\n")
        if len(rest) > _LONGEST_LINE:
            return _labelled(shard, text)
        if rest:
            self._unfinished[shard] = rest
        return _labelled(shard, lines) if newline else b""

    def held(self, shard: int) -> int:
        """How many bytes wait for the end of their line."""
        return len(self._unfinished.get(shard, b""))

    def flush(self) -> bytes:
        unfinished, self._unfinished = self._unfinished, {}
        return b"".join(_labelled(shard, rest) for shard, rest in unfinished.items())


def label_of(shard: int) -> bytes:
    return b"[shard %d] " % shard


def _labelled(shard: int, lines: bytes) -> bytes:
    label = label_of(shard)
    return label + lines.replace(b"\n", b"\n" + label) + b"\n"
