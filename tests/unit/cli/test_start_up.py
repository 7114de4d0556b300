import pytest

from benchmarks.imports import HEAVY, packages_loaded_by


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"]])
def test_help_loads_no_heavy_package(arguments):
    loaded = packages_loaded_by(*arguments)
    assert "click" in loaded
    assert not loaded & HEAVY
