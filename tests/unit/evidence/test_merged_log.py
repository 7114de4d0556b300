"""job.log of several shards, whatever they print and however it arrives."""

import contextlib
import re

from hypothesis import given
from hypothesis import strategies as st

from slurmgate.evidence.folder import OutputFolder
from slurmgate.evidence.merged import MergedLog

TEXT = st.lists(st.sampled_from([b"\n", b"\n" * 30, b"a", b"bc\n", b"d" * 90])).map(b"".join)
NOTE = re.compile(rb"\[slurmgate: left out (\d+) bytes .*\n")


@given(st.lists(st.tuples(st.integers(0, 1), TEXT)), st.integers(0, 4000))
def test_the_limit_holds_and_each_byte_is_shown_or_counted(pieces, limit):
    with contextlib.closing(OutputFolder.scratch()) as folder:
        log = MergedLog(folder, 2, limit)
        for shard, data in pieces:
            log.write(shard, data)
        log.finish()
        log.finish()
        folder.end_log()
        merged = (folder.files.path / "job.log").read_bytes()

    assert len(merged) <= limit
    for shard in range(2):
        whole = b"".join(data for which, data in pieces if which == shard)
        ended = whole if whole.endswith(b"\n") or not whole else whole + b"\n"
        shown = b"".join(re.findall(rb"(?m)^\[shard %d\] (.*\n)" % shard, merged))
        listed = [o.reason for o in log.omissions if f"shard-{shard}" in o.reason]
        if not listed:
            assert shown == ended
        elif NOTE.search(shown):
            head, count, tail = NOTE.split(shown)
            rest = whole[len(head) + int(count) :]
            assert whole.startswith(head)
            assert tail.removesuffix(b"\n") == rest.removesuffix(b"\n")
            assert [int(reason.split()[0]) for reason in listed] == [int(count)]
        else:
            assert limit < 400, "only a tiny share has no room for the note"
