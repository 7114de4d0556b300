"""Wrap standard output and error, so that CI markers are escaped in all that is printed."""

import io
import os
import select
import sys
from typing import Any

from slurmgate.report.sanitize import MarkerEscaper


def guard() -> None:
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        stream = getattr(sys, name)
        if stream is None:  # it was closed, and the next file to be opened would take its place
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        guarded = io.TextIOWrapper(
            _Guarded(descriptor), "utf-8", "backslashreplace", write_through=True
        )
        setattr(sys, name, guarded)


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # another process that shares it made it non-blocking
            select.select([], [descriptor], [])


class _Guarded(io.FileIO):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._escaper = MarkerEscaper()

    def write(self, data: Any, /) -> int:
        write_all(self.fileno(), self._escaper.feed(bytes(memoryview(data))))
        return len(data)
