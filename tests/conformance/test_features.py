"""Each feature in the table of docs/backends.md works on a back end, or is refused by name."""

import re
import tarfile
from pathlib import Path

import pytest

from tests.support.caches import CONFIG as CACHED
from tests.support.repos import Repo

MANUAL = (Path(__file__).parents[2] / "docs/backends.md").read_text()


@pytest.fixture
def offers(request):
    """Whether the manual says that the back end under test has a feature."""
    header, _, *rows = re.findall(r"(?m)^\|(.*)\|$", MANUAL.partition("## Features")[2])
    names = [cell.strip(" `") for cell in header.split("|")]
    column = names.index(request.node.callspec.params["target"])

    def look_up(feature):
        [cell] = [row.split("|")[column].strip() for row in rows if feature in row.split("|")[0]]
        assert cell in ("yes", "refused")
        return cell == "yes"

    return look_up


def assert_refused(target, name, *flags):
    assert re.search(f"cannot honour.*{name}", target.run(None, *flags, expect=2).text)
    assert not target.leftovers(target.key)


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
