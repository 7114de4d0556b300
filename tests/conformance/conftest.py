"""Each module in targets/ puts one back end under the same tests. It has:

MARKS          for its tests
make(request)  a context manager for a Runner that also has
    occupy()         a context manager in which a run that is given `gpu_flags` must wait
    leftovers(key)   whatever of that run still queues, runs or bills, by an independent look
"""

import importlib
from pathlib import Path

import pytest

_RENTED = ("kubernetes", "runpod", "xpk")
_TARGETS = {
    path.stem: importlib.import_module(f"tests.conformance.targets.{path.stem}")
    for path in sorted(Path(__file__).with_name("targets").glob("*.py"))
}


@pytest.fixture(params=[pytest.param(name, marks=each.MARKS) for name, each in _TARGETS.items()])
def target(request):
    with _TARGETS[request.param].make(request) as made:
        yield made


@pytest.fixture(params=[pytest.param(name, marks=_TARGETS[name].MARKS) for name in _RENTED])
def rented(request):
    """Only the back ends that get a machine for each attempt."""
    with _TARGETS[request.param].make(request) as made:
        yield made
