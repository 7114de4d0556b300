"""The real xpk accepts each command line, and no hostile text reaches its shell or its YAML."""

import shlex

import pytest
import yaml
from attrs import evolve

import slurmgate
from slurmgate.backends.xpk import commands
from slurmgate.backends.xpk.ownership import XpkMarker
from slurmgate.backends.xpk.settings import XpkSettings
from slurmgate.backends.xpk.workloads import XpkWorkload
from tests.support.plans import plan
from tests.support.xpk.project import NAME, ZONE
from tests.support.xpk.rig import EXISTING, MARKS

pytestmark = MARKS

PLAN = evolve(plan(), run_key="K_" * 48)  # the longest key
MARKER = XpkMarker.new(PLAN, 1, 2e9)
HOSTILE = ["a;false", "a$(false)", "a`false`", "a b", "a'b", 'a"b', "a\nb: c", "a #b", "a{b}", "-a"]


def settings(**changes):
    usual = {"project": NAME, "zone": ZONE, "image": "ghcr.io/team/ci:1", "device_type": "v4-8"}
    return XpkSettings.of(slurmgate.Xpk(**usual | changes))


def dry_run(rig, argv, *more):
    return rig.xpk(*argv[1:], "--dry-run", *more)


@pytest.mark.parametrize(
    ("device_type", "capacity"),
    [
        ("v4-8", {}),
        ("v5p-8", {"capacity": "spot"}),
        ("v6e-1", {"capacity": "flex"}),
        ("v6e-4", {"reservation": "held"}),
        ("tpu7x-8", {"reservation": "projects/other/reservations/held"}),
        ("n2-standard-32-1", {"capacity": "on-demand"}),
    ],
)
def test_the_creating_commands_pass(rig, tmp_path, device_type, capacity):
    chosen, manifest = settings(device_type=device_type, **capacity), tmp_path / "jobset.yaml"
    workload = commands.create_workload(evolve(chosen, cluster=EXISTING), MARKER, PLAN)

    dry_run(rig, commands.create_cluster(chosen, MARKER))
    dry_run(rig, workload, f"--output-manifest-file={manifest}")

    (jobs,) = yaml.safe_load(manifest.read_text())["spec"]["replicatedJobs"]
    assert (jobs["replicas"], jobs["template"]["spec"]["parallelism"]) == (1, 1)
    # With more than one, the job would get only a share of the host's TPUs.
    (container,) = jobs["template"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == chosen.image
    assert commands.hold(MARKER, PLAN) in container["command"][-1]


@pytest.mark.parametrize(
    ("device_type", "slices", "hosts"),
    [("v5p-16", 1, 2), ("v6e-16", 2, 8), ("tpu7x-16", 1, 2), ("n2-standard-32-2", 2, 4)],
)
def test_the_commands_for_several_hosts_pass(rig, tmp_path, device_type, slices, hosts):
    chosen, manifest = settings(device_type=device_type, slices=slices), tmp_path / "jobset.yaml"
    chosen.require_runnable()
    workload = commands.create_workload(evolve(chosen, cluster=EXISTING), MARKER, PLAN)

    dry_run(rig, commands.create_cluster(chosen, MARKER))
    dry_run(rig, workload, f"--output-manifest-file={manifest}")

    jobset = yaml.safe_load(manifest.read_text())
    assert len(set(XpkWorkload.of(jobset).hosts)) == hosts
    (jobs,) = jobset["spec"]["replicatedJobs"]
    assert len(jobs["template"]["spec"]["template"]["spec"]["containers"]) == 1


def test_the_default_pools_machine_type_reaches_gcloud(rig):
    chosen = settings(default_pool_cpu_machine_type="n2-standard-8")

    assert "--machine-type=n2-standard-8" in dry_run(rig, commands.create_cluster(chosen, MARKER))


def test_preflight_reads_the_real_version(rig):
    rig.configure_xpk()

    assert "1.16." in rig.cli("preflight", *rig.connection).text


def test_the_other_commands_pass(rig):
    chosen, name = settings(), MARKER.name

    dry_run(rig, commands.create_workload(chosen, MARKER, PLAN))
    dry_run(rig, commands.list_workload(chosen, name, name))
    dry_run(rig, commands.inspect(chosen, name, name))
    assert f"clusters delete {name} " in dry_run(rig, commands.delete_cluster(chosen, name))
    assert not rig.calls("gcloud")


def test_hostile_cluster_arguments_reach_gcloud_as_they_were_given(rig):
    words = [f"--description={text}" for text in HOSTILE if "\n" not in text]

    rig.xpk(*commands.create_cluster(settings(cluster_arguments=words), MARKER)[1:])

    (create,) = rig.calls("gcloud", "beta", "container", "clusters", "create")
    assert create["arguments"][-1 - len(words) : -1] == words
    assert MARKER.labels.items() <= rig.clusters()[MARKER.name]["resourceLabels"].items()


def test_a_hostile_command_goes_past_xpk(rig):
    rig.configure_xpk(cluster=rig.add_cluster())
    text = "telltale " + " ".join(HOSTILE)

    rig.run(f'echo {shlex.quote(text)} "$WORDS"', "--env", f"WORDS={text}")

    assert rig.log().startswith(f"{text} {text}\n")
    assert "telltale" not in str(rig.calls("xpk") + rig.calls("gcloud"))
