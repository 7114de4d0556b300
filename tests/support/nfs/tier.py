"""The tests that `scripts/test --all` runs on NFS."""

import contextlib
import io
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.support.nfs.guest import Guest

_PYTEST = ["pytest", "--all", "--quiet", "--timeout=900"]
_ON_EACH_VERSION = [
    "tests/conformance",
    "tests/slurm/faults/test_kills.py",
    "tests/slurm/suites/test_housekeeping.py",
    *("-m", "slurm"),  # the other back ends of the conformance suite have no shared disk
    # The guest is slow. A kill before a step finds the disk much as one after the step before it
    # does, and five changing commits take the same steps as fifty, as does a run behind `serve`.
    *("-k", "not before- and not (changing_commits and 50) and not served"),
]
# A guest has one CPU, which one test at a time keeps busy. So there are two guests.
PASSES_OF_EACH_GUEST = (
    {"NFS 3": [*_PYTEST, "--remote-disk", "/shared/nfs3", *_ON_EACH_VERSION]},
    {
        "tests/nfs": [*_PYTEST, "tests/nfs"],
        "NFS 4.2": [*_PYTEST, "--remote-disk", "/shared/nfs4", *_ON_EACH_VERSION],
    },
)


def run_tier():
    """Returns 0 if every pass exits 0, and else 1."""
    # The guests go first, so that an interrupt does not wait for their tests.
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        guests = [stack.enter_context(Guest.up()) for _ in PASSES_OF_EACH_GUEST]
        passed = list(pool.map(_run_passes, guests, PASSES_OF_EACH_GUEST))
    return 0 if all(passed) else 1


def _run_passes(guest, passes):
    statuses = []
    for name, argv in passes.items():
        print(f"{name}: started", flush=True)
        output = io.BytesIO()
        try:
            statuses.append(guest.run(argv, output))
        finally:
            sys.stdout.write(f"{name}:\n{output.getvalue().decode(errors='replace')}")
            sys.stdout.flush()
    return not any(statuses)
