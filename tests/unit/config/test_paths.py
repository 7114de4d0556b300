"""`exclude` and `workdir`, as far as they are settled without a cluster."""

import json

import pytest
import trio

import slurmgate
from slurmgate.agent import globs
from slurmgate.config.prepare import prepare
from slurmgate.controller import offline
from slurmgate.model.errors import InputError, RefusedError
from slurmgate.model.request import Invocation
from slurmgate.model.result import Failure
from slurmgate.report import ci
from slurmgate.workspace.artifacts import _promised
from tests.support.repos import Repo


@pytest.fixture
def repo(tmp_path):
    return Repo.create(tmp_path / "repo", {"pkg/core/a.py": "a", "docs/page": "p", "top": "t"})


def suite(repo, before="", **keys):
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    repo.commit({"slurmgate.toml": f'{before}\n[suites.unit]\ncommand = "true"\n{lines}'})
    return slurmgate.Request(controller_dir=repo.path, suite="unit")


def plan_of(request):
    return prepare(slurmgate.Slurm(), request, Invocation(), "key").plan


def test_the_patterns_of_the_source_and_of_the_suite_both_apply(repo):
    request = suite(repo, '[source]\nexclude = ["docs/"]', exclude=["top", "absent"])
    assert plan_of(request).exclude == ("docs/", "top", "absent")
    assert slurmgate.validate(request).left_out.paths == ("docs", "top")
    alone = slurmgate.Request(controller_dir=repo.path, command="true")
    assert plan_of(alone).exclude == ("docs/",)


def test_validate_with_no_suite_asks_for_what_any_suite_needs(repo):
    suite(repo, '[source]\nexclude = "top"\n[suites.b]\nexclude = "docs"', exclude=["docs", "pkg"])
    left_out = slurmgate.validate(slurmgate.Request(controller_dir=repo.path)).left_out
    assert left_out.paths == ("docs", "top")


def test_what_is_named_is_bounded_and_printable(repo):
    repo.commit({f"many/{n:03}": "" for n in range(150)} | {"many/\x1b\udce9": ""})
    left_out = slurmgate.validate(suite(repo, exclude=["many/*"])).left_out
    assert (left_out.count, len(left_out.paths)) == (151, 100)
    assert all(path.isprintable() for path in left_out.paths)
    assert str(left_out).endswith("many/003 and 146 more")


@pytest.mark.parametrize("pattern", ["", ".", "**", "./**/", "/docs", "../x", "!docs", 3])
def test_a_bad_pattern_is_refused_where_it_is_written(repo, pattern):
    with pytest.raises(InputError, match=r"\[suites.unit\] exclude"):
        plan_of(suite(repo, exclude=[pattern]))
    with pytest.raises(InputError, match=r"\[source\] exclude"):
        plan_of(suite(repo, f"[source]\nexclude = [{json.dumps(pattern)}]"))


@pytest.mark.parametrize("workdir", ["/pkg", "..", "pkg/../..", "~/x", "", ["pkg"]])
def test_a_workdir_outside_the_tree_is_refused(repo, workdir):
    with pytest.raises(InputError, match="workdir"):
        plan_of(suite(repo, workdir=workdir))


@pytest.mark.parametrize(
    ("workdir", "problem"),
    [
        ("pkg/none", "'pkg/none' is not in the commit"),
        ("docs/deeper", "'docs' is left out"),
        ("link", "'link' is a symbolic link"),
        ("link/core", "'link' is a symbolic link"),
        ("top", "'top' is a file"),
    ],
)
def test_a_workdir_that_is_no_staged_folder_is_refused(repo, workdir, problem):
    repo.add_symlink("link", "pkg")
    request = suite(repo, workdir=workdir, exclude=["docs"])
    with pytest.raises(RefusedError, match=problem):
        slurmgate.validate(request)
    with pytest.raises(RefusedError, match=problem):
        trio.run(offline.dry_run, slurmgate.Slurm(), request, Invocation())


@pytest.mark.parametrize(
    ("workdir", "written", "from_root"),
    [
        ("./pkg//core/", "junit.xml", "pkg/core/junit.xml"),
        ("pkg/core", "./**/*.xml", "pkg/core/**/*.xml"),
        ("pkg/core", "../web/out", "pkg/web/out"),
        ("pkg/core", "../../out", "out"),
        ("pkg/core", ".", "pkg/core"),
        (".", "./out", "./out"),
    ],
)
def test_what_is_collected_is_relative_to_the_workdir(repo, workdir, written, from_root):
    reports = plan_of(suite(repo, workdir=workdir, junit=written, artifacts=[written])).reports
    assert reports.junit == reports.artifacts == (from_root,)


@pytest.mark.parametrize("pattern", ["../../../x", "**/../x", "/x"])
def test_nothing_is_collected_from_outside_the_tree(repo, pattern):
    with pytest.raises(InputError, match="stay inside the tree"):
        plan_of(suite(repo, workdir="pkg/core", artifacts=[pattern]))


def test_a_workdirs_name_is_no_pattern(repo):
    plan = plan_of(suite(repo, workdir="app/[id]", artifacts=["out", "*.log"]))
    (promised,) = _promised(plan)
    assert globs.matches(promised, "app/[id]/out")
    assert not globs.matches(promised, "app/i/out")


@pytest.mark.parametrize("file", ["tests/test_a.py", "pkg/core/tests/test_a.py"])
def test_an_annotation_names_its_file_from_the_trees_root(file):
    result = slurmgate.Result(
        run_key="key",
        outcome=slurmgate.Outcome.FAILED,
        reason="",
        backend="slurm",
        workload={"workdir": "pkg/core"},
        failures=(Failure("t", "broken", file, 3),),
    )
    assert "file=pkg/core/tests/test_a.py," in next(ci.annotations(result))
