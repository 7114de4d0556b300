import pytest

from tests.support.forked import ForkingSite
from tests.support.syncing import Synced


@pytest.fixture
def site(lab, tmp_path):
    with ForkingSite(lab, tmp_path) as made:
        yield made


@pytest.fixture
def synced(site, gitea):
    return Synced(site, gitea)
