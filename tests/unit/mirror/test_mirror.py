"""The mirror, against real git over files and over HTTP."""

import base64
import contextlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from slurmgate import InfrastructureError, InputError, RefusedError, Slurm
from slurmgate import mirror as mirrors
from slurmgate.config.prepare import prepare
from slurmgate.mirror import Mirror, protocol_of
from slurmgate.model.request import Invocation
from slurmgate.source import identity_of, list_tree
from slurmgate.source.refs import tags_of
from slurmgate.source.repository import repository_at
from tests.support.git_http import serving
from tests.support.repos import Repo, run_git

CONFIG = '[source]\nbranches = ["main", "release"]\n[suites.unit]\ncommand = "{}"\n'
TOKEN = "not-a-real-token-5f2c"


@pytest.fixture
def origin(tmp_path):
    return Repo.create(tmp_path / "origin", {"slurmgate.toml": CONFIG.format("first")})


@pytest.fixture
def mirror(origin, tmp_path):
    return Mirror(str(origin.path), "main", tmp_path / "state")


@pytest.fixture
def server(origin, tmp_path):
    with serving(tmp_path) as running:
        yield running


def admitted(mirror, tip, sha=None):
    return prepare(Slurm(), mirror.request(tip, sha, suite="unit"), Invocation(), "key")


def on_branch(origin, name, files):
    origin.git("checkout", "-q", "-b", name)
    sha = origin.commit(files)
    origin.git("checkout", "-q", "main")
    return sha


def test_the_config_is_the_tips_and_the_gate_reads_the_mirrors_branches(origin, mirror):
    reviewed = on_branch(origin, "release", {"slurmgate.toml": CONFIG.format("candidate")})
    unreviewed = on_branch(origin, "feature", {"a": "b"})
    tip = mirror.fetch()
    plan = admitted(mirror, tip, reviewed).plan
    assert (plan.source.sha, plan.source.branch) == (reviewed, "release")
    assert plan.controller_sha == tip == origin.head
    assert "first" in repr(plan.workload)
    assert mirror.config(tip).branches == ("main", "release")
    with pytest.raises(RefusedError, match="not reachable"):
        admitted(mirror, tip, unreviewed)


def test_a_request_keeps_its_config_when_the_tip_moves(origin, mirror):
    old = mirror.fetch()
    before = admitted(mirror, old).plan
    new = origin.commit({"slurmgate.toml": CONFIG.format("second")})
    assert mirror.fetch() == new
    assert admitted(mirror, old).plan.digest == before.digest
    assert "second" in repr(admitted(mirror, new, old).plan.workload)


def test_what_the_repository_withdraws_is_withdrawn(origin, mirror):
    first, released = origin.head, on_branch(origin, "release", {"a": "b"})
    dropped = origin.commit({"c": "d"})
    origin.git("tag", "v1")
    assert tags_of(admitted(mirror, mirror.fetch()).source.repository) == {b"refs/tags/v1": dropped}
    origin.git("reset", "-q", "--hard", first)
    origin.git("tag", "-d", "v1")
    origin.git("branch", "-m", "release", "release/old")
    assert mirror.fetch() == first
    assert (mirror.tip("release"), mirror.tip("release/old")) == (None, released)
    assert not tags_of(admitted(mirror, first).source.repository)
    for sha in (dropped, released):
        with pytest.raises(RefusedError):
            admitted(mirror, first, sha)


def test_a_pull_request_is_fetched_on_demand_and_is_not_reviewed(origin, mirror):
    head = on_branch(origin, "fork", {"a": "b"})
    origin.git("update-ref", "refs/pull/7/head", head)
    origin.git("update-ref", "refs/pull/8/head", head)
    origin.git("branch", "-D", "fork")
    tip, git_dir = mirror.fetch(), mirror.folder / "git"
    assert head not in run_git(git_dir, "cat-file", "--batch-all-objects", "--batch-check")
    assert mirror.fetch_pull_request(7) == mirror.fetch_pull_request(8) == head
    mirror.fetch()
    with pytest.raises(RefusedError):
        admitted(mirror, tip, head)
    with pytest.raises(InfrastructureError, match="refs/pull/9/head"):
        mirror.fetch_pull_request(9)
    mirror.forget_pull_requests(keep=[8])
    assert (
        run_git(git_dir, "for-each-ref", "--format=%(refname)", "refs/pull") == "refs/pull/8/head"
    )


def test_sha256(tmp_path):
    files = {"slurmgate.toml": CONFIG.format("x")}
    origin = Repo.create(tmp_path / "origin", files, algorithm="sha256")
    mirror = Mirror(origin.path.as_uri(), "main", tmp_path / "state")
    source = admitted(mirror, mirror.fetch()).source
    assert source.sha == origin.head
    clone = origin.clone(tmp_path / "clone")
    assert identity_of(source.repository) == identity_of(repository_at(clone.path))


def test_submodules_and_lfs_files_are_refused_by_name(origin, mirror, tmp_path):
    origin.add_submodule("vendor", Repo.create(tmp_path / "other"))
    origin.add_lfs_file("weights.bin", b"x" * 500)
    source = admitted(mirror, mirror.fetch()).source
    with pytest.raises(RefusedError, match=r"submodule 'vendor' cannot be staged.*exclude"):
        list_tree(source)
    with pytest.raises(RefusedError, match=r"LFS file 'weights.bin' cannot be staged.*exclude"):
        list_tree(source, ["vendor"])
    assert list_tree(source, ["vendor", "weights.bin"]).entries


def test_a_missing_branch_is_named(origin, mirror, tmp_path):
    with pytest.raises(InputError, match="no branch 'trunk'"):
        Mirror(str(origin.path), "trunk", tmp_path / "state").fetch()
    mirror.fetch()
    origin.git("branch", "-m", "main", "trunk")
    with pytest.raises(InputError, match="no branch 'main'"):
        mirror.fetch()


def test_a_folder_that_others_can_use_is_refused(mirror):
    mirror.fetch()
    mirror.folder.chmod(0o770)
    with pytest.raises(RefusedError, match="closed to others"):
        mirror.fetch()


def test_the_token_is_sent_but_is_in_no_argument_list_or_file(origin, server, tmp_path):
    login = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
    lists = []

    def look(request):
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if server.url.encode() in (arguments := path.read_bytes()):
                    lists.append(arguments)
        return None if request.headers["Authorization"] else (401, {"WWW-Authenticate": "Basic"})

    server.before = look
    mirror = Mirror(f"{server.url}/origin", "main", tmp_path / "state", TOKEN + "\n")
    assert mirror.fetch() == origin.head
    assert set(server.logins) == {f"Basic {login}"}
    stored = [path.read_bytes() for path in mirror.state.rglob("*") if path.is_file()]
    assert lists
    assert not [d for d in lists + stored if TOKEN.encode() in d or login.encode() in d]
    with pytest.raises(InfrastructureError, match="Set SLURMGATE_FORGE_TOKEN"):
        Mirror(mirror.repository, "main", mirror.state).fetch()


def test_neither_a_redirect_nor_git_settings_lead_elsewhere(server, tmp_path, monkeypatch):
    with serving(tmp_path) as other:
        monkeypatch.setenv("GIT_CONFIG_PARAMETERS", f"'url.{other.url}.insteadOf={server.url}'")
        server.before = lambda request: (302, {"Location": other.url + request.path})
        with pytest.raises(InfrastructureError, match="no redirect is followed"):
            Mirror(f"{server.url}/origin", "main", tmp_path / "state", TOKEN).fetch()
        assert not other.logins


@pytest.mark.parametrize(
    ("address", "protocol"),
    [
        ("https://forge.invalid/a/b.git", "https"),
        ("http://127.0.0.1:3000/a/b", "http"),
        ("ssh://git@forge.invalid:22/a/b", "ssh"),
        ("git@forge.invalid:a/b.git", "ssh"),
        ("/srv/my project.git", "file"),
        ("http://forge.invalid/a/b", None),
        ("git://forge.invalid/a/b", None),
        (f"https://{TOKEN}@forge.invalid/a/b", None),
        (f"https://me:{TOKEN}@forge.invalid/a/b", None),
        ("ext::true", None),
        ("--upload-pack=true", None),
        ("ssh://-oProxyCommand=true/a", None),
        ("https://[/a", None),
        ("relative/path", None),
        ('/a"\n[core]', None),
        ("", None),
    ],
)
def test_addresses(address, protocol):
    if protocol:
        assert protocol_of(address) == protocol
    else:
        with pytest.raises(InputError, match="--repository") as refusal:
            protocol_of(address)
        assert TOKEN not in str(refusal.value)


def test_many_at_once(origin, mirror):
    def use(_):
        own = Mirror(mirror.repository, "main", mirror.state)
        return admitted(own, own.fetch()).source.sha

    for step in range(2):
        head = origin.commit({"step": str(step)})
        with ThreadPoolExecutor(6) as pool:
            assert set(pool.map(use, range(6))) == {head}


def test_what_a_killed_git_left_is_cleared(origin, mirror):
    mirror.fetch()
    names = ("refs/remotes/origin/main.lock", "packed-refs.lock", "objects/pack/tmp_pack_1")
    left = [mirror.folder / "unfinished", *(mirror.folder / "git" / name for name in names)]
    for path in left:
        path.touch()
    assert origin.commit({"a": "b"}) == mirror.fetch()
    assert not any(map(os.path.exists, left))


def test_the_git_of_a_killed_caller_keeps_the_lock(origin, server, tmp_path, monkeypatch):
    mirror = Mirror(f"{server.url}/origin", "main", tmp_path / "state")
    mirror.fetch()
    head, asked, go_on = origin.commit({"a": "b"}), threading.Event(), threading.Event()
    server.before = lambda request: asked.set() or (go_on.wait(60) and None)
    code = "import sys; from slurmgate.mirror import Mirror; Mirror(*sys.argv[1:]).fetch()"
    with subprocess.Popen(
        [sys.executable, "-c", code, mirror.repository, "main", mirror.state]
    ) as p:
        assert asked.wait(60)
        p.kill()
    with monkeypatch.context() as patch:
        patch.setattr(mirrors, "FETCH_SECONDS", 0.1)
        with pytest.raises(InfrastructureError, match="Another fetch"):
            mirror.fetch()
    go_on.set()
    assert mirror.fetch() == head


def test_a_fetch_that_hangs_is_ended(origin, server, tmp_path, monkeypatch):
    mirror, go_on = Mirror(f"{server.url}/origin", "main", tmp_path / "state"), threading.Event()
    server.before = lambda request: go_on.wait(60) and None
    with monkeypatch.context() as patch:
        patch.setattr(mirrors, "FETCH_SECONDS", 0.2)
        with pytest.raises(InfrastructureError, match="took more than"):
            mirror.fetch()
    go_on.set()
    assert mirror.fetch() == origin.head
