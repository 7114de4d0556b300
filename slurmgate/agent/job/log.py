"""A shard's log: masked before it touches the disk, and bounded however much is printed."""

import os
from typing import Iterable, Optional

from .. import files, layout
from .masking import Masker


class Log:
    """Writes segments of a fixed size, and keeps the first and the last two."""

    def __init__(self, folder: str, shard: int, segment_size: int) -> None:
        self.failure: Optional[OSError] = None
        self._folder, self._shard, self._segment_size = folder, shard, segment_size
        self._masker = Masker(())
        self._size = 0

    def mask(self, values: Iterable[str]) -> None:
        self._masker = Masker(values)

    def write(self, data: bytes, last: bool = False) -> None:
        """Mask and append data. An error goes to `failure`, so the shard can end cleanly."""
        data = self._masker.feed(data, last)
        try:
            while data:
                segment, used = divmod(self._size, self._segment_size)
                room = self._segment_size - used
                if used == 0 and segment > 2:
                    files.remove(layout.log(self._folder, self._shard, segment - 2))
                self._append(segment, data[:room])
                self._size += len(data[:room])
                data = data[room:]
        except OSError as error:
            self.failure = error

    def note(self, text: str) -> None:
        self.write("slurmgate: {}\n".format(text).encode("utf-8", "replace"))

    def _append(self, segment: int, data: bytes) -> None:
        # Closing is what makes NFS show the bytes to the login node.
        path = files.native(layout.log(self._folder, self._shard, segment))
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
            file.write(data)
