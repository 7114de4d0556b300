import pytest

from tests.support.served import ServedSite


@pytest.fixture
def served(lab, tmp_path):
    with ServedSite(lab, tmp_path) as made:
        yield made
