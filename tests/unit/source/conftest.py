import pytest

from tests.support.repos import Repo


@pytest.fixture
def repo(tmp_path):
    return Repo.create(tmp_path / "my projèct")
