"""Every test of the bundled program runs on each Python, in the locale that knows only ASCII."""

import os

import pytest

from tests.support import pythons
from tests.support.agents import ODD, Attempt, Server

OLDEST, NEWEST = pythons.VERSIONS


@pytest.fixture(scope="session", params=[OLDEST, pytest.param(NEWEST, marks=pytest.mark.thorough)])
def version(request):
    return request.param


@pytest.fixture(scope="session")
def environment(version, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "python3").symlink_to(pythons.require(version))
    return {"PATH": f"{home}:{os.defpath}", "HOME": str(home), "LC_ALL": "C"}


@pytest.fixture(scope="session")
def server(environment):
    started = Server(environment)
    yield started
    started.close()


@pytest.fixture
def root(tmp_path):
    (tmp_path / ODD).mkdir()
    return tmp_path / ODD


@pytest.fixture
def attempt(server, environment, root):
    made = []

    def make(script, **changes):
        made.append(Attempt(server, environment, root, script, **changes))
        return made[-1]

    yield make
    for each in made:
        each.close()
