import ast
import contextlib
import itertools
import struct
import sys
import zlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.agent import frames, manifest
from slurmgate.agent.job.masking import Masker

CUTS = st.lists(st.integers(0, 200), max_size=20)


def split(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


def masked(secrets, pieces):
    masker = Masker(secrets)
    return b"".join(map(masker.feed, pieces)) + masker.feed(b"", last=True)


@given(st.lists(st.text("abé\n", min_size=1, max_size=10), min_size=1, max_size=3), st.data(), CUTS)
def test_masking_is_the_same_however_the_stream_is_split(secrets, data, cuts):
    words = st.sampled_from(secrets) | st.text("abé\n-", max_size=4)
    stream = "".join(data.draw(st.lists(words, max_size=8))).encode()
    output = masked(secrets, [stream])
    assert masked(secrets, split(stream, cuts)) == output
    assert masked(secrets, [bytes([byte]) for byte in stream]) == output
    assert not [value for value in secrets if value.strip() and value.strip().encode() in output]
    assert output.count(b"-") == stream.count(b"-")


@pytest.mark.parametrize(
    ("secrets", "stream", "expected"),
    [
        (["abcd", "cdef"], b"<abcdef>", b"<***>"),
        (["token", "token-long"], b"token-long token-l", b"*** ***-l"),
        (["{\nfirst\nsecond\n}"], b"> {\r\n> first\r\n> second", b"> {\r\n> ***\r\n> ***"),
        (["", " "], b"a b", b"a b"),
    ],
)
def test_overlapping_and_multi_line_secrets(secrets, stream, expected):
    assert masked(secrets, [stream]) == expected


PAYLOADS = st.binary() | st.binary(min_size=1, max_size=8).map(lambda data: data * 3000)


@given(st.lists(st.tuples(st.dictionaries(st.text(), st.text()), PAYLOADS), max_size=3), CUTS)
def test_frames_survive_any_split(sent, cuts):
    decoder, stream = frames.Decoder(), b"".join(frames.encode(*frame) for frame in sent)
    assert [frame for piece in split(stream, cuts) for frame in decoder.feed(piece)] == sent


@given(st.integers(0, 200), st.integers(0, 255))
def test_a_damaged_frame_raises_nothing_but_frame_error(at, byte):
    stream = bytearray(frames.encode({"id": 1}, b"x" * 5000))
    stream[at % len(stream)] = byte
    with contextlib.suppress(frames.FrameError):
        assert all(isinstance(message, dict) for message, _ in frames.Decoder().feed(stream))


def test_frames_are_bounded_before_and_after_expanding():
    bomb = zlib.compress(bytes(frames.MAX_PAYLOAD + 1))
    for size, body in [(frames.MAX_PAYLOAD + 1, b""), (len(bomb), bomb)]:
        with pytest.raises(frames.FrameError, match="limit"):
            list(frames.Decoder().feed(struct.pack(">2s?II", b"sg", True, 2, size) + b"{}" + body))


ENTRIES = st.builds(
    lambda mode, path, oid, size, lfs: manifest.ManifestEntry(mode, path, oid.hex(), size, *lfs),
    st.sampled_from([b"100644", b"100755", b"120000", b"40000", b"160000"]),
    st.binary(min_size=1).map(lambda path: path.replace(b"\0", b" ")),
    st.binary(min_size=20, max_size=20),
    st.integers(0, 1 << 50),
    st.just((None, None)) | st.tuples(st.just("ab" * 32), st.binary(min_size=1)),
)


@given(st.sampled_from(["sha1", "sha256"]), st.lists(ENTRIES, max_size=4))
def test_a_manifest_comes_back_as_it_went(algorithm, entries):
    assert manifest.decode(manifest.encode(algorithm, entries)) == (algorithm, entries)


def test_the_agent_imports_only_the_standard_library():
    top, imported = Path(frames.__file__).parent, set()
    for path in top.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes(), feature_version=(3, 6))):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level <= len(path.relative_to(top).parts), path
                imported.update([] if node.level else [node.module])
    assert "os" in imported
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names
