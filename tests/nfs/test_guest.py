"""The guest is what the other tests take it for. Otherwise they would pass and prove nothing."""

import os
import secrets

import pytest

from tests.support.labs import ssh
from tests.support.nfs.disks import CLIENTS, SERVER, SHARED, seen_by, server_calls
from tests.support.site import Site


def new_path(disk):
    return SHARED / disk / secrets.token_hex(4)


def test_a_client_keeps_a_stale_view_of_its_own():
    path = new_path("lazy") / "file"
    path.parent.mkdir()
    for _ in range(2):  # a client trusts what it knows of a new folder only after a second look
        assert not seen_by("n1", path).exists()

    path.touch()

    assert seen_by(SERVER, path).exists()
    assert seen_by("n2", path).exists()
    assert not seen_by("n1", path).exists()


def test_the_coarse_disk_keeps_whole_seconds():
    path = new_path("coarse")
    path.touch()
    os.utime(path, (1.5, 1.5))
    assert seen_by(SERVER, path).stat().st_mtime == 1


@pytest.mark.parametrize("disk", ["nfs3", "nfs4"])
def test_the_server_counts_calls(disk):
    before = server_calls()
    for _ in range(20):
        new_path(disk).mkdir()
    assert server_calls() - before >= 20


@pytest.mark.parametrize(("disk", "version"), [("nfs3", "vers=3"), ("nfs4", "vers=4.2")])
def test_the_login_host_and_each_node_are_different_clients(lab, tmp_path, disk, version):
    with Site(lab, tmp_path, disk=SHARED / disk) as site:
        options = ssh(lab, f"findmnt --noheadings --output OPTIONS --target {site.root.parent}")
    assert version in options.stdout.split(",")

    device = ["stat", "--format=%d", SHARED / disk]
    seen = [lab.run(*device).stdout]
    for node, partition in (("n1", "compute-1"), ("n2", "compute-0"), ("n3", "compute-0")):
        seen.append(lab.run("srun", "-p", partition, "-w", node, *device).stdout)
    expected = [seen_by(client, SHARED / disk).stat().st_dev for client in CLIENTS]
    assert list(map(int, seen)) == expected
    assert len(set(expected)) == len(CLIENTS)
