import os
import time

from slurmgate.agent import globs, housekeeping, pruning


def test_stored_files_are_listed_with_their_fresh_size_and_time(tmp_path, monkeypatch):
    image = tmp_path / "images" / ("a" * 64)
    image.parent.mkdir()
    image.touch()
    os.utime(image, (0, 0))
    cached, lstat = os.lstat(image), os.lstat
    image.write_bytes(b"12345")
    # As an NFS client does, which answers from its cache until the file is opened.
    monkeypatch.setattr(os, "lstat", lambda p, **k: cached if p == str(image) else lstat(p, **k))
    (listed,) = housekeeping.list_stored(str(tmp_path))
    assert listed["size"] == 5
    assert listed["idle"] < time.time() / 2


def test_pruning_matches_each_name_once_however_deep_it_lies(tmp_path, monkeypatch):
    depth = 50
    bottom = tmp_path.joinpath("work", *["d"] * depth)
    bottom.mkdir(parents=True)
    (bottom / "kept.xml").touch()
    (bottom / "other").touch()
    names, after = [], globs.PartialMatch.after
    monkeypatch.setattr(globs.PartialMatch, "after", lambda m, n: names.append(n) or after(m, n))
    pruning.prune_shard(str(tmp_path), 0, 1, ["**/*.xml"])
    assert os.listdir(bottom) == ["kept.xml"]
    assert len(names) == depth + 2
