"""What an approved commit shares with other runs, and what it does not."""

import json
from pathlib import Path

import pytest

CONFIG = """
[caches.env]
key_files = ["deps.txt"]
build = 'cp deps.txt "$SLURMGATE_JOB_CACHE_ENV"'

[suites.unit]
confine = false
caches = ["env"]
command = 'cd "$SLURMGATE_JOB_CACHE"; echo "found: $(ls)."; touch "$SLURMGATE_JOB_KEY"'
"""


def change(site, files):
    """Commit off the trusted branch, and return the flags that vouch for that commit."""
    site.repo.git("checkout", "-q", "--detach")
    sha = site.repo.commit(files)
    site.repo.git("checkout", "-q", "main")
    return f"--source-sha={sha}", "--approved-by=maria"


def run(site, key, *flags):
    """Return whether the run built its cache, and what it found in the job cache."""
    output = site.folder / key
    site.run(None, *flags, key=key, output=output)
    [cache] = site.result(output)["caches"]
    return cache["built"], site.log(output).partition("found: ")[2].partition(".")[0]


@pytest.mark.extended
def test_an_approved_commit_reads_reviewed_caches_and_writes_only_its_own(host):
    host.configure(CONFIG, {"deps.txt": "one\n"})
    same, other = change(host, {"a": "a"}), change(host, {"deps.txt": "two\n"})
    third = change(host, {"deps.txt": "two\n", "b": "b"})

    assert run(host, "reviewed") == (True, "")
    assert run(host, "same", *same) == (False, "")
    assert run(host, "other", *other) == (True, "")
    assert run(host, "again", *other) == (False, "other")
    assert run(host, "third", *third) == (True, "")
    host.repo.commit({"deps.txt": "two\n"})
    assert run(host, "merged") == (True, "reviewed")

    verify = ("verify", str(host.folder / "same"), "--allow-unsigned", "--json")
    assert "--allow-approved" in host.cli(*verify, expect=3).text
    for flag in ("--allow-approved", "--allow-unreviewed"):
        source = json.loads(host.cli(*verify, flag).stdout)["source"]
        assert (source["admission"], source["approver"]) == ("approved", "maria")


@pytest.mark.extended
def test_gc_removes_an_idle_scope_but_not_one_with_a_run(host):
    host.configure(CONFIG, {"deps.txt": "one\n"})
    run(host, "reviewed")
    run(host, "idle", *change(host, {"a": "a"}))
    [idle] = (host.root / "scopes").iterdir()
    busy = change(host, {"b": "b"})
    host.start("echo at-work; sleep 600", "--suite=unit", *busy).wait_for("at-work")
    [kept] = set((host.root / "scopes").iterdir()) - {idle}
    (image := kept / "images" / ("a" * 64)).parent.mkdir()
    image.touch()

    assert "approved-" not in host.cli("gc", *host.connection).text
    assert idle.name in host.cli("gc", *host.connection, "--older-than=0").text

    assert list((host.root / "scopes").iterdir()) == [kept]
    assert (host.root / "cache/reviewed").exists() and not image.exists()


def test_the_forges_token_is_in_no_process_of_the_job(host, github):
    sha = host.configure("[suites.unit]\nconfine = false\n")
    github.approve(github.propose(sha))
    flags = ["--suite=unit", "--pull-request=1", *github.flags]
    host.start("echo at-work; sleep 600", *flags, env=github.env).wait_for("at-work")
    keeper, supervisor, *workload = host.processes()
    assert workload
    for pid, _ in (keeper, supervisor, *workload):
        assert github.token.encode() not in Path(f"/proc/{pid}/environ").read_bytes()
