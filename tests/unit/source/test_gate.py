import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmgate.model.approval import Approval
from slurmgate.model.errors import InputError, RefusedError
from slurmgate.source import AdmittedSource
from slurmgate.source.ancestry import Ancestry, trace
from slurmgate.source.objects import Commit
from tests.support.repos import Repo
from tests.unit.source.helpers import admitted, loose_file, raw_commit


@pytest.fixture
def history(repo):
    """Three commits on main, and then one on `side`."""
    shas = [repo.head, repo.commit({"a": "1"}), repo.commit({"a": "2"})]
    repo.git("checkout", "-q", "-b", "side")
    shas.append(repo.commit({"a": "unreviewed"}))
    repo.git("checkout", "-q", "main")
    return shas


@pytest.fixture
def clone(tmp_path, repo, history):
    return repo.clone(tmp_path / "controller")


def test_branch_admission(clone, history):
    for sha in history[:3]:
        source = admitted(clone, source_sha=sha, branches=["absent", "main"])
        assert (source.sha, source.admission, source.branch) == (sha, "branch", "main")
        assert source.tree == clone.git("rev-parse", sha + "^{tree}")
    assert admitted(clone, source_sha=history[3], branches=["main", "side"]).branch == "side"
    for sha in (history[3], "1" * 40, "1" * 64):
        with pytest.raises(RefusedError, match="not reachable from 'origin/main'"):
            admitted(clone, source_sha=sha, branches=["main"])


def test_source_branch_only_picks_among_those_listed(clone, history):
    side = {"source_sha": history[3]}
    assert admitted(clone, **side, source_branch="side").branch == "side"
    with pytest.raises(RefusedError, match="not an allowed branch"):
        admitted(clone, **side, branches=["main"], source_branch="side")
    with pytest.raises(RefusedError, match="not reachable"):
        admitted(clone, **side, branches=["main", "side"], source_branch="main")


def test_an_approval_admits_only_its_own_commit(clone, history):
    approval = Approval(sha=history[3], approver="maria")
    assert admitted(clone, source_sha=history[3], approval=approval).admission == "approved"
    for other in (history[2], None):
        with pytest.raises(RefusedError, match=f"The approval is for commit {history[3]}"):
            admitted(clone, source_sha=other, approval=approval)


def test_controller_admission(clone, history):
    assert admitted(clone).sha == history[2]
    source = admitted(clone, source_sha=history[0])
    assert (source.admission, source.branch) == ("controller", None)
    with pytest.raises(RefusedError, match="nor an ancestor"):
        admitted(clone, source_sha=history[3])


def test_unreviewed(clone, history):
    for branches in ([], ["main"]):
        with pytest.raises(RefusedError, match="--allow-unreviewed"):
            admitted(clone, branches=branches, unreviewed_pipeline=True)
    for sha in history[2:]:
        for pipeline in (False, True):
            options = {"allow_unreviewed": True, "unreviewed_pipeline": pipeline}
            source = admitted(clone, source_sha=sha, branches=["main"], **options)
            assert (source.admission, source.branch) == ("unreviewed", None)


def test_only_the_controllers_history_counts(tmp_path, repo, clone, history):
    good = repo.clone(tmp_path / "good", depth=1)
    assert admitted(clone, source_dir=good.path, branches=["main"]).sha == history[2]
    with pytest.raises(RefusedError, match=r"is not in .*good"):
        admitted(clone, source_dir=good.path, source_sha=history[0], branches=["main"])
    bad = repo.clone(tmp_path / "bad", depth=1, branch="side")
    bad.git("update-ref", "refs/remotes/origin/main", "HEAD")
    with pytest.raises(RefusedError, match="not reachable"):
        admitted(clone, source_dir=bad.path, branches=["main"])


@pytest.mark.parametrize("branches", [[], ["main"]])
def test_shallow_controller(tmp_path, repo, history, branches):
    shallow = repo.clone(tmp_path / "shallow", depth=2)
    options = {"source_dir": repo.path, "branches": branches}
    assert admitted(shallow, source_sha=history[1], **options).sha == history[1]
    with pytest.raises(RefusedError, match=r"cannot tell.*fetch-depth: 0.*--unshallow"):
        admitted(shallow, source_sha=history[3], **options)
    shallowest = repo.clone(tmp_path / "shallowest", depth=1)
    with pytest.raises(RefusedError, match="cannot tell"):
        admitted(shallowest, source_sha=history[0], **options)


def test_no_other_ref_stands_in_for_the_remote_branch(repo):
    for ref in ("refs/tags/origin/main", "refs/heads/refs/remotes/origin/main"):
        repo.git("update-ref", ref, "HEAD")
    repo.git("pack-refs", "--all")
    with pytest.raises(RefusedError, match=r"cannot tell.*no such ref"):
        admitted(repo, branches=["main"])


@pytest.mark.parametrize("forgery", ["replace", "graft", "object", "commit-graph"])
def test_ancestry_cannot_be_forged(repo, history, forgery):
    _, middle, tip, _ = history
    tree = repo.git("rev-parse", "HEAD^{tree}")
    stranger = raw_commit(repo, tree)
    repo.git("update-ref", "refs/remotes/origin/main", tip)
    if forgery == "replace":
        repo.git("replace", "--graft", middle, stranger)
        repo.git("config", "core.useReplaceRefs", "true")
    elif forgery == "graft":
        (repo.git_dir / "info").mkdir(exist_ok=True)
        (repo.git_dir / "info/grafts").write_text(f"{middle} {stranger}\n")
    else:
        true = loose_file(repo, middle).read_bytes()
        raw_commit(repo, tree, stranger, oid=middle)
        if forgery == "commit-graph":
            repo.git("commit-graph", "write", "--reachable")
            loose_file(repo, middle).write_bytes(true)
    repo.git("merge-base", "--is-ancestor", stranger, tip)  # git itself is fooled.
    with pytest.raises(RefusedError, match=r"not reachable|does not match its id"):
        admitted(repo, source_sha=stranger, branches=["main"])


def test_bad_input(tmp_path, repo):
    for name in ("", "HEAD", "../../heads/main", "main~1", "release/*", "a b", "a\0", "x" * 2000):
        with pytest.raises(InputError, match="not a branch name"):
            admitted(repo, source_branch=name)
    with pytest.raises(InputError, match="--source-sha"):
        admitted(repo, source_sha="main")
    with pytest.raises(InputError, match="--source-dir"):
        admitted(repo, source_dir=tmp_path)
    repo.git("tag", "-a", "-m", "one", "v1")
    with pytest.raises(RefusedError, match="is a tag, not a commit"):
        admitted(repo, source_sha=repo.git("rev-parse", "v1"), allow_unreviewed=True)


def test_sha256(tmp_path):
    origin = Repo.create(tmp_path / "origin", algorithm="sha256")
    first = origin.head
    origin.commit({"a": "1"})
    assert admitted(origin.clone(tmp_path / "c"), source_sha=first, branches=["main"]).sha == first


def test_only_the_gate_makes_an_admitted_source(repo):
    source = admitted(repo)
    with pytest.raises(TypeError):
        AdmittedSource(source.sha, source.tree, "branch", "main", source.repository)
    with pytest.raises(TypeError):
        attrs.evolve(source, sha="1" * 40)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        source.sha = "1" * 40


@st.composite
def graphs(draw):
    """Histories with merges, several roots, absent commits and clocks that are all wrong."""
    commits = {}
    for number in range(draw(st.integers(1, 12))):
        parents = draw(st.lists(st.sampled_from(list(commits)), max_size=3)) if commits else []
        commits[str(number)] = Commit("", parents, draw(st.integers(0, 5)))
    names = st.sampled_from(list(commits))
    return commits, draw(st.sets(names, max_size=2)), draw(names), draw(names)


def reachable(commits, tip):
    parents = commits[tip].parents if tip in commits else []
    return {tip}.union(*(reachable(commits, parent) for parent in set(parents)))


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(graphs())
def test_trace_agrees_with_a_full_search(graph):
    commits, absent, tip, wanted = graph
    visible = {name: commit for name, commit in commits.items() if name not in absent}
    answer = trace(visible.get, tip, wanted)
    assert (answer is Ancestry.PROVED) == (wanted in reachable(visible, tip))
    if answer is Ancestry.DISPROVED:
        assert wanted not in reachable(commits, tip)
    assert absent or answer is not Ancestry.UNKNOWN


def test_trace_stops_where_the_histories_meet():
    commits = {str(n): Commit("", [str(n - 1)], n) for n in range(1, 1000)}
    commits["side"] = Commit("", ["990"], 995)
    asked = []
    answer = trace(lambda oid: asked.append(oid) or commits.get(oid), "999", "side")
    assert answer is Ancestry.DISPROVED
    assert len(asked) < 20
