"""Each feature in the table of docs/backends.md works on a back end, or is refused by name."""

import re
import tarfile
from pathlib import Path

import pytest

from tests.support.caches import CONFIG as CACHED
from tests.support.repos import Repo
from tests.support.ssh_keys import make_key

MANUAL = (Path(__file__).parents[2] / "docs/backends.md").read_text()


@pytest.fixture
def offers(request):
    """Whether the manual says that the back end under test has a feature."""
    header, _, *rows = re.findall(r"(?m)^\|(.*)\|$", MANUAL.partition("## Features")[2])
    names = [cell.strip(" `") for cell in header.split("|")]
    column = names.index(request.node.callspec.params["target"].replace("served", "slurm"))

    def look_up(feature):
        [cell] = [row.split("|")[column].strip() for row in rows if feature in row.split("|")[0]]
        assert cell in ("yes", "refused")
        return cell == "yes"

    return look_up


def assert_refused(target, name, *flags):
    assert re.search(f"cannot honour.*{name}", target.run(None, *flags, expect=2).text)
    assert not target.leftovers(target.key)


def approve_a_change(target):
    """Commit off the trusted branch, and return the flags that vouch for that commit."""
    target.repo.git("checkout", "-q", "--detach")
    sha = target.repo.commit({"README": "changed\n"})
    target.repo.git("checkout", "-q", "main")
    return f"--source-sha={sha}", "--approved-by=maria"


def takes_no_ones_word(target):
    """Behind `serve` only the forge can approve. tests/slurm/serve/ runs such a commit."""
    if is_served := "--served" in target.connection:
        said = target.cli("run", *target.connection, *approve_a_change(target), expect=2).text
        assert "cannot honour --approved-by" in said
    return is_served


def test_git(target, offers):
    assert offers("`git = true`")
    # Not every image of the labs has git, so the folder comes back to be read here.
    suite = '[suites.unit]\ngit = true\ncommand = "tar -cf git.tar .git"\nartifacts = ["git.tar"]\n'
    sha = target.add_suites(suite)
    target.repo.git("tag", "v1.2")

    target.run(None)

    copy = target.folder / "copy"
    with tarfile.open(target.output / "artifacts/git.tar") as archive:
        archive.extractall(copy, filter="data")
    assert (Repo(copy).head, Repo(copy).git("describe", "--tags")) == (sha, "v1.2")


def test_caches(target, offers):
    target.add_suites(CACHED.format(before=":"), {"deps.txt": "one\n", "code.sh": "true\n"})

    if offers("`caches`"):
        target.run(None)
        assert target.result()["caches"][0]["built"]
    else:
        assert_refused(target, "caches")


@pytest.mark.extended
def test_an_approved_commit_gets_only_its_own_secrets(target, offers):
    assert offers("[approved commit]")
    if takes_no_ones_word(target):
        return
    target.env |= {"DEPLOY_TOKEN": "for reviewed commits", "DATA_TOKEN": "for all commits"}
    target.add_suites(
        '[suites.unit]\nconfine = false\nsecrets = ["DEPLOY_TOKEN", "DATA_TOKEN"]\n'
        'approved_secrets = ["DATA_TOKEN"]\n'
        "command = 'echo $(cat README) ${DEPLOY_TOKEN:+deploy} ${DATA_TOKEN:+data}'\n"
    )

    target.run(None, *approve_a_change(target))

    assert target.log().split() == ["changed", "data"]
    assert target.result()["source"]["admission"] == "approved"


@pytest.mark.extended
def test_an_approved_commit_is_confined_or_does_not_run(target, offers, request):
    flags = []
    if takes_no_ones_word(target):
        return
    if "host" in target.connection:  # root cannot be confined, so use the lab's login node
        target, flags = request.getfixturevalue("site"), ["--backend=host"]
    # Outside, the run's record is two folders above the tree.
    target.add_suites('[suites.unit]\ncommand = "test ! -e ../../run.json"\n')
    flags += approve_a_change(target)

    if offers("[`confine`]"):
        target.run(None, *flags)
        assert target.result()["workload"]["confine"]
    else:
        assert_refused(target, "confine", *flags)


@pytest.mark.extended
def test_reuse(target, offers):
    target.env["SLURMGATE_SIGNING_KEY"] = make_key(target.folder / "signing-key").private
    target.add_suites('[suites.unit]\ncommand = "true"\nreuse = "1h"\n')

    if offers("`reuse`"):
        target.run(None)
        target.run(None, key=f"{target.key}0", output=target.folder / "second")
        assert target.key in target.result(target.folder / "second")["reused_from"]
    else:
        assert_refused(target, "reuse")


@pytest.mark.extended
def test_a_lane(target, offers):
    target.add_suites(
        '[suites.build]\ncommand = "echo built >wheel"\nartifacts = ["wheel"]\n'
        '[suites.unit]\nneeds = ["build"]\ncommand = "cat $SLURMGATE_JOB_INPUTS/build/wheel"\n'
    )

    if offers("Lanes"):
        target.run(None, "--suite=unit")
        assert target.log(target.output / "suites/unit").split() == ["built"]
    else:
        for flags in ((), ("--dry-run",)):
            said = target.run(None, "--suite=unit", *flags, expect=2).text
            assert "neither `needs` nor a second --suite" in said
        assert not target.leftovers(target.key)


@pytest.mark.extended
def test_scratch(target, offers, open_folder):
    open_folder.chmod(0o1777)
    target.add_suites(f'[suites.unit]\ncommand = "pwd; cat README"\nscratch = "{open_folder}"\n')

    if offers("`scratch`"):
        target.run(None)
        assert f"{open_folder}/slurmgate-" in target.log()
    else:
        assert_refused(target, "scratch")
