"""The wire format, used by both ends: a JSON object and a binary payload, each of bounded size."""

import json
import struct
import zlib
from typing import Any, Dict, Iterator, Tuple

MAX_MESSAGE = 2 << 20
MAX_PAYLOAD = 4 << 20

_HEADER = struct.Struct(">2s?II")  # magic, payload is compressed, message size, payload size
_MAGIC = b"sg"
_SAMPLE = 2048

Message = Dict[str, Any]


class FrameError(Exception):
    """The bytes are not a frame, so nothing after them can be read either."""


def encode(message: Message, payload: bytes = b"", compress: bool = True) -> bytes:
    text = json.dumps(message, separators=(",", ":")).encode("ascii")
    if len(text) > MAX_MESSAGE or len(payload) > MAX_PAYLOAD:
        raise FrameError("the message is too large to send")
    packed = zlib.compress(payload, 1) if compress and _looks_compressible(payload) else payload
    shrunk = len(packed) < len(payload)
    body = packed if shrunk else payload
    return b"".join((_HEADER.pack(_MAGIC, shrunk, len(text), len(body)), text, body))


def _looks_compressible(payload: bytes) -> bool:
    """Try compressing a sample. Weights and archives do not shrink, so they would waste time."""
    if len(payload) < _SAMPLE:
        return False
    starts = range(0, len(payload), max(len(payload) // 4, _SAMPLE))
    sample = b"".join(payload[start : start + _SAMPLE] for start in starts)
    return len(zlib.compress(sample, 1)) < 0.7 * len(sample)


class Decoder:
    """Turns bytes, however they are split, back into frames."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Tuple[Message, bytes]]:
        self._buffer += data
        while len(self._buffer) >= _HEADER.size:
            magic, shrunk, text_size, body_size = _HEADER.unpack_from(self._buffer)
            if magic != _MAGIC:
                raise FrameError("it is not a frame: {!r}".format(bytes(self._buffer[:60])))
            if text_size > MAX_MESSAGE or body_size > MAX_PAYLOAD:
                raise FrameError("a frame is larger than the limit")
            middle = _HEADER.size + text_size
            end = middle + body_size
            if len(self._buffer) < end:
                return
            text, body = bytes(self._buffer[_HEADER.size : middle]), bytes(self._buffer[middle:end])
            del self._buffer[:end]
            yield _parse(text), _expand(body) if shrunk else body


def _parse(text: bytes) -> Message:
    try:
        message = json.loads(text.decode("ascii"))
    except (ValueError, RecursionError):
        raise FrameError("a message is not JSON") from None
    if not isinstance(message, dict):
        raise FrameError("a message is not a JSON object")
    return message


def _expand(body: bytes) -> bytes:
    expander = zlib.decompressobj()
    try:
        payload = expander.decompress(body, MAX_PAYLOAD + 1)
    except zlib.error:
        raise FrameError("a payload is damaged") from None
    if len(payload) > MAX_PAYLOAD or not expander.eof:
        raise FrameError("a payload is cut short or expands past the limit")
    return payload
