import pytest

from tests.support.xpk.rig import Rig


@pytest.fixture
def rig(kube, tmp_path):
    with Rig(kube, tmp_path) as made:
        yield made
