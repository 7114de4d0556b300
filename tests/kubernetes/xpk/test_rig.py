"""The rig behaves as the back end's tests assume, shown with the real xpk alone."""

from tests.support.labs import eventually
from tests.support.xpk.rig import DEVICE_TYPE, MARKS

pytestmark = MARKS


def test_xpk_runs_lists_inspects_and_deletes_workloads(rig):
    rig.add_cluster()
    for name, command, status in (("good", "true", 0), ("bad", "exit 3", 125)):
        rig.add_workload(name, command=command)
        eventually(lambda name=name: f"jobset-{name}" in str(rig.objects(kinds="workloads")))
        waiting = [f"--wait-for-job-completion={name}", "--timeout=100"]
        rig.xpk("workload", "list", *rig.where(), *waiting, expect=status)

    # It ends with 1 because the lab lacks the Deployments of Kueue and JobSet.
    shown = ["--workload=good", "--print-to-terminal"]
    report = rig.xpk("inspector", *rig.where(), *shown, expect=1)
    assert "jobset completed successfully" in report

    for name in ("good", "bad"):
        rig.xpk("workload", "delete", *rig.where(), f"--workload={name}")
    eventually(lambda: not rig.objects())


def test_xpk_makes_and_deletes_a_cluster(rig):
    what = [f"--device-type={DEVICE_TYPE}", "--reservation=held"]
    labels = "--custom-cluster-arguments=--labels=team=a"

    rig.xpk("cluster", "create", *rig.where("new"), *what, labels)

    assert rig.clusters()["new"]["resourceLabels"] == {"team": "a"}
    (pool,) = rig.calls("gcloud", "beta", "container", "node-pools", "create")
    assert "--reservation=held" in pool["arguments"]
    rig.xpk("cluster", "delete", *rig.where("new"), "--force")
    assert not rig.clusters()
