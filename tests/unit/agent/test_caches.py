"""Real supervisors that build, find and lose caches."""

import os
import signal

import pytest

from slurmgate.agent import cachestore
from tests.support.agents import ODD, blob, folder, until

CACHE = '"$SLURMGATE_JOB_CACHE_ENV"'
FILL = f"mkdir {CACHE}/lib; cp deps {CACHE}/lib; ln -s lib/deps {CACHE}/link"
SHOW = f"cat {CACHE}/link"


@pytest.fixture
def cached(attempt):
    def make(script=SHOW, build=FILL, deps=b"one\n", code=b"good\n", given=(), **changes):
        cache = {"name": "env", "identity": "same", "key_files": ["deps", "more"], "setup": []}
        cache |= {"argv": ["sh", "-ec", build], "secrets": given}
        tree = [blob("code", code), blob("deps", deps), folder("more")]
        tree += [blob("more/link", b"../code", b"120000"), blob(f"more/{ODD}", b"", b"100755")]
        return attempt(script, tree=tree, caches=[cache], **changes)

    return make


@pytest.fixture
def go(tmp_path):
    return tmp_path / "go"


def held(go):
    return f"echo held; until [ -e {go} ]; do sleep 0.05; done"


def started(made, words=b"held\n", **options):
    job = made.start(**options)
    until(lambda: words in made.log(options.get("shard", 0)))
    return job


def built(made, shard=0):
    [used] = made.record(shard)["caches"]
    return used["built"]


def passes(made):
    assert made.finish() == 0, (made.log(), made.record())
    return made


def stored(root):
    return list(root.glob("caches/env-*"))


def test_only_a_key_file_makes_another_cache(cached):
    runs = [cached(), cached(code=b"other\n"), cached(deps=b"two\n"), cached()]
    assert [built(passes(made)) for made in runs] == [True, False, True, False]
    assert [made.log().split()[-1] for made in runs] == [b"one", b"one", b"two", b"one"]


def test_a_build_sees_only_what_its_key_covers(cached, root, environment, monkeypatch):
    monkeypatch.setitem(environment, "HIDDEN", "hush-hush")  # as on a host with no SSH
    made = passes(
        cached(
            f'echo "$HIDDEN" >seen; echo {CACHE} >path',
            f"find . ! -type d >{CACHE}/found; env >{CACHE}/env; echo spoilt >deps",
            secrets={"HIDDEN": "hush-hush", "INDEX": "wanted"},
            given=["INDEX"],
            variables={"SLURMGATE_JOB_SOURCE_SHA": "abc", "PLAIN": "yes"},
            work_variables=["PWD", "SLURM_SUBMIT_DIR"],
        )
    )
    [content] = root.glob("caches/env-*/files")
    assert set(os.fsdecode((content / "found").read_bytes()).splitlines()) == {
        *("./deps", "./more/link", f"./more/{ODD}")
    }
    seen = os.fsdecode((content / "env").read_bytes())
    assert {"PLAIN=yes", "INDEX=wanted", f"SLURMGATE_JOB_CACHE_ENV={content}"} <= {
        *seen.splitlines()
    }
    for unseen in ("hush-hush", "SOURCE_SHA", "JOB_SHARD", str(made.work), f"{root}/cache\n"):
        assert unseen not in seen
    left = [os.fsdecode((made.work / name).read_bytes()) for name in ("deps", "seen", "path")]
    assert left == ["one\n", "hush-hush\n", f"{content}\n"]
    assert not any(path.stat().st_mode & 0o222 for path in (content, *content.rglob("*")))


def test_a_key_file_that_is_not_the_commits_builds_nothing(cached):
    made = cached()
    (made.work / "deps").write_text("two\n")
    assert made.finish() == 143
    assert made.record()["detail"] == "the key file deps is no longer the commit's"
    assert built(passes(cached()))


def test_jobs_that_ask_at_once_build_once(cached, tmp_path):
    runs = [cached(build=f"echo >>{tmp_path}/tries; {FILL}", shards=2) for _ in range(3)]
    jobs = [made.start(shard=shard) for made in runs for shard in (0, 1)]
    assert [job.wait() for job in jobs] == [0] * 6
    assert sum(built(made, shard) for made in runs for shard in (0, 1)) == 1
    assert (tmp_path / "tries").read_text() == "\n"


def test_a_failed_build_is_tried_once_by_a_run_and_blocks_no_other(cached, go, root):
    failing = cached(build=f"{FILL}; {held(go)}; exit 3", shards=2)
    first, waiter = started(failing), cached()
    second = started(waiter, b"waiting")
    go.touch()
    assert (first.wait(), second.wait(), built(waiter)) == (3, 0, True)
    assert failing.record()["detail"] == "the build of the cache env"
    assert len(list(root.glob("caches/env-*/files"))) == 1

    failing = cached(build="echo tried; exit 3", deps=b"two", shards=2)
    assert [failing.finish(shard=shard) for shard in (0, 1)] == [3, 3]
    assert (failing.log(0) + failing.log(1)).count(b"tried") == 1


def test_a_build_that_leaves_a_link_for_its_folder_has_failed(cached, tmp_path):
    made = cached(build=f"rmdir {CACHE}; ln -s {tmp_path} {CACHE}")
    assert made.finish() == 1
    assert b"left no folder at $SLURMGATE_JOB_CACHE_ENV" in made.log()


def test_a_killed_build_is_tried_again_but_not_for_ever(cached, go):
    assert built(passes(cached(build=f"{FILL}; [ -e {go} ] || {{ touch {go}; kill -9 $$; }}")))
    made = cached(build="kill -9 $$", deps=b"two")
    assert (made.finish(), made.record()["cause"]) == (143, "node_error")
    assert made.record()["detail"] == "the build of the cache env was killed 3 times"


def test_a_build_that_exits_0_in_a_cancelled_job_does_not_count(cached):
    made = cached(build="true")
    assert (made.finish(confirm=["false"]), made.record()["cause"]) == (143, "signal")
    assert built(passes(cached()))


@pytest.mark.parametrize("warning", ["USR1", "TERM"])
def test_a_build_that_exits_0_when_warned_does_not_count(cached, go, warning):
    made = cached(build=f"trap 'exit 0' {warning}; {held(go)}", warning=warning)
    job = started(made)
    job.send_signal(signal.SIGURG)
    assert (job.wait(), made.record()["cause"]) == (143, "time_limit")
    assert built(passes(cached()))


def test_nor_does_such_a_build_of_an_image(attempt, go, root):
    build = f"trap 'exit 0' USR1; echo half >$SLURMGATE_JOB_IMAGE; {held(go)}"
    image = {"runtime": "apptainer", "name": None, "reuse": None, "mounts": [], "gpus": False}
    made = attempt("true", image=image | {"build": ["sh", "-c", build]}, warning="USR1")
    job = started(made)
    job.send_signal(signal.SIGURG)
    assert (job.wait(), made.record()["cause"]) == (143, "time_limit")
    assert not [path for path in root.glob("images/**/*") if path.is_file()]


@pytest.mark.extended
def test_a_builder_that_was_thought_dead_cannot_spoil_its_successor(cached, go, root):
    sleeper = cached(build=f"{held(go)}; echo spoilt >{CACHE}/link")
    job = started(sleeper)
    job.send_signal(signal.SIGSTOP)
    try:
        os.utime(stored(root)[0] / "pulse", (1, 1))
        assert built(passes(cached()))
        go.touch()
    finally:
        job.send_signal(signal.SIGCONT)
    assert (job.wait(), built(sleeper)) == (0, False)
    assert sleeper.log().endswith(b"one\n")
    assert passes(cached()).log().endswith(b"one\n")


def rewrite(path):
    path.chmod(0o644)
    path.write_text("two\n")
    path.chmod(0o444)


DAMAGE = {
    "lib/deps is missing": lambda top: (top / "files/lib/deps").unlink(),
    "lib/deps has changed": lambda top: rewrite(top / "files/lib/deps"),
    "lib/new is new": lambda top: (top / "files/lib/new").touch(),
    "inventory": lambda top: (top / "inventory").unlink(),
    "list of its files is damaged": lambda top: (top / "inventory").write_text("{}"),
    "building the cache": lambda top: top.rename(top.with_name("purged")),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_damaged_cache_is_named_and_built_again(cached, root, words):
    passes(cached())
    [top] = stored(root)
    (top / "files/lib").chmod(0o755)
    DAMAGE[words](top)
    if top.exists():
        (top / "files/lib").chmod(0o555)
    made = passes(cached())
    assert built(made)
    assert words.encode() in made.log()
    assert made.log().endswith(b"one\n")


def test_nobody_passes_on_a_cache_that_changed_meanwhile(cached, go):
    bystander = cached(held(go))
    job = started(bystander)
    meddler = cached(f"chmod u+w {CACHE}/lib; cp code {CACHE}/lib; chmod u-w {CACHE}/lib")
    assert meddler.finish() == 143
    go.touch()
    assert job.wait() == 143
    detail = "the cache env was changed while the workload ran: lib/code is new"
    assert meddler.record()["detail"] == bystander.record()["detail"] == detail
    assert built(passes(cached()))


@pytest.mark.parametrize("busy", ["script", "build"])
def test_gc_takes_only_what_is_old_and_not_in_use(cached, go, root, server, busy):
    made = cached(**{busy: f"{held(go)}; {FILL if busy == 'build' else SHOW}"})
    job = started(made)
    assert server("remove_caches", root, 0, False) == []
    go.touch()
    assert job.wait() == 0
    [top] = stored(root)
    os.utime(top / "pulse", (1, 1))
    assert server("remove_caches", root, 3600, True) == [top.name]
    assert not built(passes(cached()))
    assert server("remove_caches", root, 3600, False) == []
    assert server("remove_caches", root, 0, False) == [top.name]
    assert not os.listdir(root / "caches")


def test_a_job_that_holds_a_cache_just_before_gc_retires_it_keeps_it(cached, root, monkeypatch):
    passes(cached())
    late, retire = cached(), cachestore.retire

    def after_a_hold(top):
        cachestore.hold(top, cachestore.holder(str(late.folder), 0))
        retire(top)

    monkeypatch.setattr(cachestore, "retire", after_a_hold)
    assert cachestore.remove_caches(str(root), 0, False) == []
    monkeypatch.undo()
    [top] = stored(root)
    assert (top / "files/link").read_text() == "one\n"
    assert built(passes(late))  # its exit record ends the hold that it never gave back
    assert cachestore.remove_caches(str(root), 3600, False) == [top.name]
