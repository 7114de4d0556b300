import pytest

from tests.support.syncing import Synced


@pytest.fixture
def synced(site, gitea):
    return Synced(site, gitea)
