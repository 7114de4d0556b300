"""Write to a stream from a thread, so that a slow or closed reader cannot hold up a run."""

import collections
import threading
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

from slurmgate.model.text import size_text
from slurmgate.report.sanitize import MarkerEscaper
from slurmgate.report.streams import write_all

LIMIT = 16 << 20
_OVERHEAD = 128  # what a piece costs beyond its bytes
_TICK = 0.1

# A "log" piece continues the current line, and the other kinds start a new one. "result" and
# "command" are never dropped. Only "command" is written without escaping CI markers.
Kind = Literal["log", "line", "result", "command"]


class Footer(Protocol):
    def draw(self) -> bytes: ...
    def erase(self, mid_line: bool) -> bytes: ...


class _Piece(NamedTuple):
    kind: Kind
    data: bytes


class Outlet:
    """A bounded output queue. When full it drops the oldest text: a log's end matters most."""

    def __init__(self, descriptor: int, footer: Footer | None = None, limit: int = LIMIT) -> None:
        self.broken = False
        self.dropped = 0
        self._descriptor, self._footer, self._limit = descriptor, footer, limit
        self._pieces: collections.deque[_Piece] = collections.deque()
        self._spared: list[_Piece] = []
        self._size = self._gap = 0
        self._closing = False
        self._changed = threading.Condition()
        self._escaper = MarkerEscaper()
        self._thread = threading.Thread(target=self._pump, name="slurmgate-output", daemon=True)
        self._thread.start()

    def put(self, kind: Kind, text: str) -> None:
        data = text.encode(errors="backslashreplace")
        with self._changed:
            if self.broken:
                return
            self._pieces.append(_Piece(kind, data))
            self._size += len(data) + _OVERHEAD
            while self._size > self._limit and len(self._pieces) > 1:
                oldest = self._pop()
                if oldest.kind in ("result", "command"):
                    self._spared.append(oldest)
                else:
                    self._gap += len(oldest.data)
                    self.dropped += len(oldest.data)
            self._changed.notify_all()

    def wait_for_room(self, give_up: Callable[[], bool]) -> None:
        with self._changed:
            while self._size > self._limit // 4 and not (self.broken or give_up()):
                self._changed.wait(_TICK)

    def close(self, timeout: float | None = None) -> None:
        self.put("line", "")
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join(timeout)

    def _pop(self) -> _Piece:
        piece = self._pieces.popleft()
        self._size -= len(piece.data) + _OVERHEAD
        return piece

    def _take(self) -> tuple[list[_Piece], bool]:
        """Return the next pieces to write, and whether they are the last."""
        with self._changed:
            if not (self._pieces or self._closing):
                self._changed.wait(_TICK if self._footer else None)
            taken, self._spared = self._spared, []
            if self._gap:
                note = f"slurmgate: {size_text(self._gap)} of live output is left out here.\n"
                taken.append(_Piece("line", note.encode()))
                self._gap = 0
            enough = self._size - (64 << 10)
            while self._pieces and self._size > enough:
                taken.append(self._pop())
            self._changed.notify_all()
            return taken, self._closing and not self._pieces

    def _pump(self) -> None:
        last = False
        try:
            while not last:
                pieces, last = self._take()
                erase = self._footer.erase(self._escaper.mid_line) if self._footer else b""
                text = b"".join(map(self._encode, pieces))
                draw = self._footer.draw() if self._footer and not last else b""
                write_all(self._descriptor, erase + text + draw)
        except OSError:
            self.broken = True

    def _encode(self, piece: _Piece) -> bytes:
        fresh_line = piece.kind != "log" and self._escaper.mid_line
        lead = self._escaper.feed(b"\n") if fresh_line else b""
        return lead + (piece.data if piece.kind == "command" else self._escaper.feed(piece.data))
