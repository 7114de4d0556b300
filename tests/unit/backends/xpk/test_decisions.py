"""What the xpk back end decides without xpk, gcloud or a cluster."""

import shlex
import subprocess
import time

import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmgate import InputError, Xpk
from slurmgate.backends.connections import Connections
from slurmgate.backends.xpk import commands, create, ownership, reports, workloads
from slurmgate.backends.xpk.cloud import GkeCluster, failure
from slurmgate.backends.xpk.ownership import XpkMarker
from slurmgate.backends.xpk.settings import XpkSettings
from slurmgate.cli import values
from slurmgate.workspace.commands import Completed
from tests.support.plans import plan

USUAL = Xpk(project="team-1", zone="us-east5-b", image="ghcr.io/team/ci:1", device_type="v6e-4")
MARKER = XpkMarker.new(plan(), 1, 1000.0)
SEEDED = settings(derandomize=True, max_examples=50, deadline=None, database=None)


def checked(**changes):
    return XpkSettings.of(evolve(USUAL, **changes))


def custom_arguments(**changes):
    argv = commands.create_cluster(checked(**changes), MARKER)
    return shlex.split(argv[-1].removeprefix("--custom-cluster-arguments="))


@pytest.mark.parametrize("name", ["project", "zone", "cluster", "image", "device_type", "capacity"])
def test_a_setting_that_a_shell_or_yaml_would_read_is_refused_by_name(name):
    for value in ("a b", "a;b", "$(id)", "a\nb", "-a", "a'", "a:", "{a}", "é", "a" * 600, 3):
        with pytest.raises(InputError, match=name):
            checked(**{name: value})


@pytest.mark.parametrize(
    "changes",
    [
        {"reservation": "hidden; id"},
        {"cluster_arguments": "--network='hidden"},
        {"cluster_arguments": ["--network=hidden\n"]},
        {"cluster_arguments": "--project=hidden"},
        {"cluster_arguments": "--labels hidden=1"},
        {"cluster_arguments": "--labels=a=hidden,slurmgate-end=1"},
        {"cluster_arguments": "hidden " * 4000},
        {"cluster_arguments": [3]},
    ],
)
def test_a_bad_secret_setting_is_refused_without_being_shown(changes):
    with pytest.raises(InputError, match="SLURMGATE_XPK_") as refusal:
        checked(**changes)
    assert "hidden" not in str(refusal.value)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"device_type": "h100-80gb-8"}, "h100-80gb-8"),
        ({"image": None}, "needs an image"),
        ({"capacity": "reservation"}, "is not set"),
        ({"capacity": "spot", "reservation": "ours"}, "is set"),
    ],
)
def test_what_cannot_run_is_refused_at_launch_and_not_before(changes, named):
    backend = create(evolve(USUAL, **changes), Connections(None))
    with pytest.raises(InputError, match=named):
        backend.launch(plan())


def test_the_secret_settings_come_from_their_variables(monkeypatch):
    monkeypatch.setenv("SLURMGATE_XPK_RESERVATION", "ours")
    monkeypatch.setenv("SLURMGATE_XPK_CLUSTER_ARGUMENTS", "--network=n")
    cluster = values.cluster({"backend": "xpk"})
    assert (cluster.reservation, cluster.cluster_arguments) == ("ours", "--network=n")


@SEEDED
@given(st.lists(st.text("a '\"$`;\\*é{}=", min_size=1), max_size=4))
def test_custom_arguments_come_out_of_a_shell_as_they_went_in(words):
    argument = commands.create_cluster(checked(cluster_arguments=words), MARKER)[-1]
    script = "printf '%s\\n' " + argument.removeprefix("--custom-cluster-arguments=")
    assert subprocess.check_output(["sh", "-c", script]).decode().splitlines()[:-1] == words


def test_the_one_labels_flag_has_xpks_the_users_and_the_marker():
    network, flag = custom_arguments(cluster_arguments="\ufeff--labels=team=ml\t--network=n\r\n")
    labels = dict(each.split("=") for each in flag.removeprefix("--labels=").split(","))
    assert network == "--network=n"
    assert labels == {"gke_product_type": "xpk", "team": "ml", **MARKER.labels}


def test_secrets_are_masked_in_a_dry_run_and_in_xpks_words():
    secrets = {
        "reservation": "projects/lender/reservations/pool-7",
        "cluster_arguments": ["--network=it's-private", "--subnetwork", "inner-net"],
    }
    shown = create(evolve(USUAL, **secrets), Connections(None)).describe(plan(), "")
    echoed = shlex.join(commands.create_cluster(checked(**secrets), MARKER)[-1:])
    said = checked(**secrets).mask(f"{echoed} no pool-7 in lender; inner-net is full")
    for secret in ("lender", "pool-7", "s-private", "inner-net"):
        assert secret not in shown + said
    assert "xpk cluster create --project=team-1" in shown
    assert checked().mask("reservation_id: pool-7\n") == "reservation_id: ***\n"


@SEEDED
@given(st.from_regex(r"[A-Za-z0-9][A-Za-z0-9_-]{0,95}", fullmatch=True) | st.just("K" * 96))
def test_a_marker_is_read_back_only_under_its_own_name(key):
    marker = evolve(MARKER, key=key)
    command, other = commands.hold(marker, plan()), ownership.name_of(key + "x")
    assert ownership.in_labels(marker.name, marker.labels) == marker
    assert ownership.in_command(marker.name, command) == marker
    assert ownership.in_labels(other, marker.labels) is None
    assert ownership.in_command(other, command) is None
    assert max(map(len, marker.labels.values())) <= 63
    assert len(marker.name) == len(other) <= 40


@pytest.mark.parametrize("labels", [None, {}, {**MARKER.labels, "slurmgate-key-0": "zz"}])
def test_a_name_alone_is_not_ownership(labels):
    found = {"name": MARKER.name, "location": "us-east5", "resourceLabels": labels}
    assert GkeCluster.of(found).marker is None
    assert workloads.XpkWorkload.of({"metadata": {"name": MARKER.name}}).marker is None


@pytest.mark.parametrize(("status", "code"), [("0", 0), ("3", 3), ("-9", 75), (None, 75)])
@pytest.mark.parametrize("lapsed", ["lease", "latest end"])
def test_a_pod_that_is_not_wanted_ends_as_its_workload_did(
    tmp_path, monkeypatch, lapsed, status, code
):
    monkeypatch.setattr(commands, "ROOT", str(tmp_path))
    folder = tmp_path / "runs" / MARKER.key / "attempt-1"
    folder.mkdir(parents=True)
    if status:
        (folder / "note-status").symlink_to(status)
    subprocess.run(["touch", "-t", "200101010000", folder.parent / "lease"], check=True)
    if lapsed == "lease":
        command = commands.hold(XpkMarker.new(plan(), 1, time.time()), plan())
    else:
        command = commands.hold(MARKER, plan(lease=None))
    assert "\n" not in command
    assert "$$" not in command
    assert subprocess.run(["bash", "-c", f"({command})"], timeout=60).returncode == code


@pytest.mark.parametrize(
    ("status", "ready", "ending", "wait"),
    [
        ({"state": {"running": {}}}, True, None, "Pending"),
        ({"state": {"waiting": {"reason": "ErrImagePull"}}}, False, None, "ErrImagePull"),
        (
            {"state": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}},
            False,
            "OOMKilled, exit status 137",
            "Pending",
        ),
    ],
)
def test_a_pod_is_read_from_the_container_with_the_marker(status, ready, ending, wait):
    containers = [{"name": "other"}, {"name": "main", "command": ["bash", "-c", str(MARKER)]}]
    states = [{"name": "other", "state": {"running": {}}}, {"name": "main", **status}]
    found = {
        "metadata": {"name": "p", "uid": "u"},
        "spec": {"containers": containers},
        "status": {"containerStatuses": states},
    }
    pod = workloads.WorkloadPod.of(found, MARKER.name)
    assert (pod.container, pod.is_ready, pod.ending, pod.wait[0]) == ("main", ready, ending, wait)


def test_a_failure_quotes_the_cause_however_much_follows_it():
    said = "ERROR: (gcloud) no \x1b[1mquota\n" + "[XPK] waiting\n" * 50
    message = failure("xpk cluster create", Completed(1, said, ""))
    assert message == r"xpk cluster create failed: ERROR: (gcloud) no \x1b[1mquota; [XPK] waiting."


def test_a_long_report_keeps_both_ends():
    kept = reports.shortened(b"first" + b"." * 2_000_000 + b"last")
    assert (kept[:5], kept[-4:]) == (b"first", b"last")
    assert b"left out 976009 bytes" in kept
    assert len(kept) < 1 << 20
