"""preflight names what a run would miss, says the fix, and submits nothing."""

import shutil
import sys

import pytest

import slurmgate
from tests.support.site import Site


def failure(site, cluster=None, **fields):
    checks = slurmgate.preflight(cluster or site.cluster(), site.request(**fields))
    assert not site.jobs()
    (failed,) = [check for check in checks if not check.ok]
    return failed


def test_a_healthy_cluster(site):
    checks = slurmgate.preflight(site.cluster())
    assert all(check.ok for check in checks)
    assert [check.name for check in checks] == [
        *("host key", "host key", "account", "python"),
        *("remote root", "free space", "slurm", "partition"),
    ]


def test_another_uid(site, lab):
    failed = failure(site, site.cluster(expected_uid=lab.uid + 1))
    assert failed.exit_code == 3
    assert "--expected-uid" in failed.detail


def test_a_root_that_cannot_be_written(site, lab):
    lab.run("touch", site.root)
    assert "--remote-root" in failure(site).detail


@pytest.mark.parametrize(("mode", "named"), [("777", True), ("1777", False), ("755", False)])
def test_a_root_that_others_can_replace_is_pointed_out(site, lab, mode, named):
    lab.run("mkdir", "-m", mode, site.root)
    checks = slurmgate.preflight(site.cluster(remote_root=f"{site.root}/below"))

    (root,) = [check for check in checks if check.name == "remote root"]
    assert root.ok
    assert (f"Whoever else can write to {site.root} can" in root.detail) == named


@pytest.mark.parametrize("fields", [{"gpus": 9}, {"gpus": "v100:1"}, {"constraint": "none"}])
def test_resources_that_no_node_has(site, fields):
    checks = slurmgate.preflight(site.cluster(), site.request(**fields))

    (failed,) = [check for check in checks if not check.ok]
    assert "Slurm would reject it" in failed.detail
    assert not site.live_jobs()


def test_resources_that_only_a_busy_fallback_has(site):
    site.fill("compute-0")
    request = site.request(gpus="a100:2", fallback_partition=["compute-0"])

    *_, tried = slurmgate.preflight(site.cluster(), request)

    assert (tried.ok, tried.detail) == (True, "Slurm would accept these resources")
    assert [job["name"] for job in site.live_jobs()] == ["filler"]


def test_a_misspelt_fallback(site):
    done = site.cli("preflight", *site.connection, "--fallback-partition", "compute0", expect=7)
    (line,) = [line for line in done.stdout.splitlines() if line.startswith("FAILED")]
    assert "no compute0" in line
    assert "compute-0" in line


def test_a_partition_that_is_down(site, lab):
    lab.run("scontrol", "update", "PartitionName=compute-0", "State=DOWN", admin=True)
    try:
        assert "down. Choose another" in failure(site, partition="compute-0").detail
    finally:
        lab.run("scontrol", "update", "PartitionName=compute-0", "State=UP", admin=True)


@pytest.mark.parametrize(
    ("program", "body", "fix"),
    [
        ("sbatch", "echo slurm 21.08.8", "22.05 or later"),
        ("sbatch", "echo 'error: cannot read slurm.conf' >&2; exit 1", "SLURM_CONF"),
        ("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1", "slurmctld is up"),
        ("sinfo", "echo 'Unable to contact slurm controller' >&2; exit 1", "slurmctld is up"),
    ],
)
def test_a_slurm_that_will_not_do(site, program, body, fix):
    site.shim(program, body)
    assert fix in failure(site).detail


def test_this_machine_has_no_slurm(site, tmp_path):
    programs = tmp_path / "programs"
    programs.mkdir()
    for name in ("sh", "env", "git"):
        (programs / name).symlink_to(shutil.which(name))
    (programs / "python3").symlink_to(sys.executable)
    site.configure(f'[slurm]\nbin_dir = "{programs}"\n')

    done = site.cli("preflight", env={"PATH": str(programs)}, expect=7)

    assert "bin_dir" in done.stdout
    assert "--ssh-host" in done.stdout


@pytest.mark.parametrize(("limit", "fix"), [(0, "allows no job arrays"), (4, "Use at most 4")])
def test_more_shards_than_an_array_may_have(make_lab, tmp_path, limit, fix):
    with make_lab(slurm_conf=[f"MaxArraySize={limit}"]) as lab, Site(lab, tmp_path) as site:
        site.configure('[suites.s]\ncommand = "true"\nshards = 5\n')

        failed = failure(site, suite="s")
        fitting = slurmgate.preflight(site.cluster(), site.request(shards=max(limit, 1)))

    assert f"5 are more than the site's MaxArraySize of {limit}" in failed.detail
    assert fix in failed.detail
    assert all(check.ok for check in fitting)
