"""`preflight --submit` on a GPU host."""

import pytest

import slurmgate


def test_the_job_gets_an_idle_gpu_and_leaves_nothing(host):
    host.gpus.busy(0, 1, 3)

    checks = slurmgate.preflight(host.cluster(), host.request(gpus=1), submit=True)

    found = {check.name: check.detail for check in checks}
    assert all(check.ok for check in checks)
    assert found["node gpus"].startswith(f"1 visible (devices {host.gpus.uuids[2]})")
    assert {"job", "node python", "module", "shared folder"} <= found.keys()
    assert not list(host.root.glob("runs/*"))
    assert not host.locked()


def test_a_job_that_asks_for_no_gpu_sees_none(host):
    checks = slurmgate.preflight(host.cluster(), submit=True)
    assert next(c.detail for c in checks if c.name == "node gpus").startswith("0 visible;")


def test_what_the_host_cannot_honour_is_refused_by_name(host):
    with pytest.raises(slurmgate.InputError, match="--partition"):
        slurmgate.preflight(host.cluster(), host.request(partition="gpu"), submit=True)
