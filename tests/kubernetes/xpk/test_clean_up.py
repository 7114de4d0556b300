"""However a run ends, its workload and its cluster go, and nobody else's."""

import signal

import pytest

from slurmgate.backends.xpk.ownership import name_of
from tests.support.labs import eventually
from tests.support.xpk.launcher import OFFLINE
from tests.support.xpk.rig import EXISTING, MARKS

pytestmark = MARKS

FOREVER = "echo begun; sleep 600"
NODE_POOL = ("beta", "container", "node-pools", "create")
SECRETS = {
    "SLURMGATE_XPK_RESERVATION": "hidden-reservation",
    "SLURMGATE_XPK_CLUSTER_ARGUMENTS": "--network=hidden-network --subnetwork hidden-subnet",
}


def add_foreign_workload(rig, name):
    """It is never admitted, since it has ended."""
    jobset = (
        "{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, status: {terminalState: Completed}, "
        f"metadata: {{name: {name}, labels: {{xpk.google.com/workload: {name}}}}}}}"
    )
    where = f"--namespace={rig.namespace()}"
    rig.kube.kubectl("create", where, "--filename=-", stdin=f"---\n{jobset}")


def everything(rig):
    clusters = rig.clusters()
    objects = [each["metadata"] for name in clusters for each in rig.objects(name)]
    return clusters, objects


def assert_no_secret_in(rig, *commands):
    homes = [rig.output, rig.folder / "home"]
    files = [path for folder in homes for path in folder.rglob("*") if path.is_file()]
    assert files
    assert not [path for path in files if b"hidden-" in path.read_bytes()]
    assert "hidden-" not in "".join(command.text for command in commands)


@pytest.fixture(params=["existing", "created"])
def before(request, rig):
    """What there is before the run: neighbours whose names begin as the run's do."""
    rig.env |= SECRETS
    rig.add_cluster(f"{name_of(rig.key)}-2")
    if request.param == "existing":
        rig.configure_xpk(cluster=rig.add_cluster())
        add_foreign_workload(rig, f"{name_of(rig.key)}-2")
        kept = "--from-literal=reservation_id=hidden-reservation"  # as xpk's clusters do
        where = f"--namespace={rig.namespace()}"
        rig.kube.kubectl("create", "configmap", f"{EXISTING}-metadata-configmap", where, kept)
    else:
        rig.configure_xpk()
    return everything(rig)


def test_a_pass_leaves_nothing_and_shows_no_secret(rig, before):
    run = rig.run("env")

    assert rig.result()["outcome"] == "passed"
    assert everything(rig) == before
    assert "Jobset Name" in (rig.output / "logs/xpk-workload-list.log").read_text()
    assert "Kueue: ResourceFlavor Details" in (rig.output / "logs/xpk-inspector.log").read_text()
    assert "--reservation=hidden-reservation" in rig.calls("xpk")[1]["arguments"]
    assert_no_secret_in(rig, run, rig.run("env", "--dry-run", key="dry"))
    for call in rig.calls("xpk"):
        assert OFFLINE.items() <= call["environment"].items()
        assert "hidden-" not in str(call["environment"])


def test_a_failure_leaves_nothing(rig, before):
    rig.run("exit 3", expect=1)

    assert (rig.result()["outcome"], rig.result()["exit_code"]) == ("failed", 3)
    assert everything(rig) == before


def test_a_signal_leaves_nothing(rig, before):
    run = rig.start(FOREVER).wait_for("begun")

    run.process.send_signal(signal.SIGTERM)

    run.wait(128 + signal.SIGTERM)
    assert rig.result()["outcome"] == "cancelled"
    eventually(lambda: everything(rig) == before)


def test_finalize_after_a_kill_leaves_nothing(rig, before):
    rig.start(FOREVER).wait_for("begun").kill()
    assert everything(rig) != before
    assert "hidden-" not in str([rig.objects(name, "jobsets,pods") for name in rig.clusters()])

    finalize = rig.finalize("--cancel-if-active", home="elsewhere")

    assert rig.result()["outcome"] == "cancelled"
    assert everything(rig) == before
    assert_no_secret_in(rig, finalize)


@pytest.mark.parametrize(
    "fault",
    [
        ("broken_control_plane", True),
        ("refuse", {"container node-pools create": "Reservation hidden-reservation is used up."}),
    ],
    ids=["control plane", "node pool"],
)
def test_a_create_that_fails_half_way_leaves_no_cluster(rig, fault):
    rig.configure_xpk()

    with rig.fault(*fault):
        run = rig.run("true", env=SECRETS, expect=None)

    assert rig.result()["outcome"] == "infrastructure"
    assert "xpk cluster create failed" in rig.result()["reason"]
    assert any("delete" in call["arguments"] for call in rig.calls("gcloud"))
    assert not rig.clusters()
    assert_no_secret_in(rig, run)


def test_finalize_deletes_a_cluster_whose_maker_was_killed(rig):
    rig.configure_xpk()
    with rig.fault("slow_node_pools"):
        run = rig.start("true")
        eventually(lambda: rig.calls("gcloud", *NODE_POOL))
        run.kill()
        assert rig.clusters()

        rig.finalize("--cancel-if-active", home="elsewhere")

    assert not rig.clusters()


@pytest.mark.parametrize("kind", ["cluster", "workload"])
def test_a_stranger_with_the_runs_name_is_neither_adopted_nor_deleted(rig, kind):
    if kind == "cluster":
        rig.add_cluster(name_of(rig.key), labels="gke_product_type=xpk")
        rig.configure_xpk()
    else:
        rig.configure_xpk(cluster=rig.add_cluster())
        add_foreign_workload(rig, name_of(rig.key))
    before = everything(rig)

    run = rig.run("true", expect=None)
    rig.finalize("--cancel-if-active", home="elsewhere", output=rig.folder / "second", expect=None)
    rig.cli("gc", *rig.connection)

    assert rig.result()["outcome"] == "refused"
    assert f"{kind} {name_of(rig.key)}" in run.text
    assert not rig.calls("xpk")
    assert everything(rig) == before
