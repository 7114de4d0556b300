"""The RunPod back end's decisions, with no network."""

import base64
import importlib.util
import json

import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmgate import InputError, RunPod
from slurmgate.backends import runpod
from slurmgate.backends.runpod import orders, ownership, pods
from slurmgate.backends.runpod.ownership import OwnPod, PodMarker
from slurmgate.backends.runpod.pods import GpuType, Pod
from slurmgate.backends.runpod.settings import PodSettings
from slurmgate.cli import values
from slurmgate.controller.records import settings_of
from slurmgate.model.backoff import retry_after
from slurmgate.model.plan import Gpus, Plan, Resources, Workload
from slurmgate.model.result import Source

KEY = "rpa_account-key"
MARKER = PodMarker("k1", "d" * 64, 1, "ab" * 16, 2_000_000_000)
POD = Pod(id="p1", name="slurmgate-k1", status="RUNNING", created_at=1, marker=MARKER.sealed(KEY))
LISTED = {"id": "p1", "name": "slurmgate-k1", "status": "RUNNING", "createdAt": "1970-01-02T00:00Z"}
PLAN = Plan(
    run_key="k1",
    backend="runpod",
    source=Source(sha="a" * 40, tree="b" * 40, admission="controller"),
    workload=Workload(argv=("true",)),
)
CATALOG = [
    GpuType("NVIDIA H100 80GB HBM3", "H100 SXM", {"secure": 3.0}, {"secure": 8}),
    GpuType("NVIDIA H100 PCIe", "H100 PCIe", {"secure": 2.0}, {"secure": 4}),
    GpuType("NVIDIA L4", "L4", {"secure": 0.4}, {"secure": 2}),
]


def configured(**fields):
    return PodSettings.of(RunPod(**{"api_key": KEY, **fields}))


def kinds(gpus, **fields):
    return [kind.id for kind in orders.kinds(configured(**fields), Resources(gpus=gpus), CATALOG)]


def test_credentials_come_from_the_environment_and_are_never_recorded(monkeypatch):
    monkeypatch.setenv("RUNPOD_API_KEY", f"{KEY}\r\n")
    monkeypatch.setenv("RUNPOD_API_URL", "http://[::1]:81/")

    cluster = values.cluster({"backend": "runpod"})

    checked = PodSettings.of(cluster)
    assert (checked.api_key, checked.api_url) == (KEY, "http://[::1]:81/v2")
    assert settings_of(cluster) == {}
    assert KEY not in repr(cluster) + repr(checked)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("api_url", "http://api.example/v2"),
        ("api_url", "http://127.0.0.1.example/v2"),
        ("api_url", "https://me:hunter2@api.example"),
        ("api_url", "https://api.example:99999"),
        ("api_url", "https://["),
        ("api_key", "hunter2 hunter2"),
        ("cloud", "spot"),
        ("disk", "1M"),
        ("gpu_types", [1]),
        ("max_price", float("nan")),
        ("max_price", True),
        ("volume", "../x"),
    ],
)
def test_a_bad_setting_is_refused_by_name(field, value):
    with pytest.raises(InputError, match=f"(?i){field}") as refusal:
        configured(**{field: value})
    assert "hunter2" not in str(refusal.value)


def test_a_missing_httpx_names_the_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"slurmgate\[runpod\]"):
        runpod.create(RunPod(), None)


def test_a_pod_is_ours_only_by_name_and_sealed_marker():
    assert ownership.recognise(POD, KEY) == OwnPod(POD, MARKER)
    assert ownership.recognise(POD, "another-key") is None
    assert ownership.recognise(evolve(POD, name="slurmgate-k10"), KEY) is None
    for marker in ("", "é", POD.marker.replace(":2000000000:", ":1:"), POD.marker[:-1]):
        assert ownership.recognise(evolve(POD, marker=marker), KEY) is None


def test_keys_can_be_derived_again_and_differ_by_role_pod_and_account():
    derived = [
        derive(key, evolve(MARKER, salt=salt)).public
        for derive in (ownership.client_key, ownership.host_key)
        for key in (KEY, "another-key")
        for salt in (MARKER.salt, "cd" * 16)
    ]
    assert len(set(derived)) == 8
    assert ownership.client_key(KEY, MARKER).public == derived[0]


def test_controllers_agree_on_the_pod_to_keep():
    old, twin, new = (
        OwnPod(evolve(POD, id=name, created_at=at), MARKER)
        for name, at in (("b", 1), ("c", 1), ("a", 2))
    )
    retried = OwnPod(evolve(POD, id="z", created_at=3), evolve(MARKER, attempt=2))
    assert ownership.pod_to_keep([new, twin, old]) == ownership.pod_to_keep([old, twin, new]) == old
    assert ownership.pod_to_keep([old, new], in_use={"a"}) == new
    assert ownership.pod_to_keep([old, retried], in_use={"b"}) == retried


def test_an_order_has_the_settings_and_not_the_api_key():
    chosen = configured(cloud="Community", disk="20.5G", volume="vol1", image="ci:1")
    env = orders.environment(chosen, PLAN, MARKER)

    body = orders.body(chosen, "k1", orders.Kind("NVIDIA L4", 2), env)

    assert (body["cloud"], body["disk"], body["image"]) == ("COMMUNITY", 21, "ci:1")
    assert body["gpu"] == {"id": "NVIDIA L4", "count": 2}
    assert body["mounts"] == {"network": [{"volumeId": "vol1", "path": "/workspace"}]}
    assert json.loads(body["args"])["entrypoint"] == ["sh", "-c"]
    script = base64.b64decode(env["SLURMGATE_POD_START"]).decode()
    assert KEY not in repr(body) + script
    assert set(env) <= set(script.partition("unset ")[2].partition("#")[0].split())


@pytest.mark.parametrize(
    ("kind", "image", "disk", "cuda"),
    [
        (orders.Kind("NVIDIA L4", 1), "runpod/pytorch", 50, "12.8"),
        (orders.Kind("AMD Instinct MI300X OAM", 1), "runpod/pytorch", 50, None),
        (orders.Kind("cpu3c", 2, is_gpu=False), "runpod/base", 20, None),
        (orders.Kind("cpu3c", 8, is_gpu=False), "runpod/base", 50, None),
    ],
)
def test_the_defaults_fit_the_kind_of_pod(kind, image, disk, cuda):
    body = orders.body(configured(), "k1", kind, {})

    assert (body["image"].partition(":")[0], body["disk"]) == (image, disk)
    assert body.get("gpu", {}).get("minCudaVersion") == cuda


def test_a_disk_that_no_cpu_pod_can_have_is_refused_and_not_waited_for():
    assert orders.kinds(configured(disk="40G"), Resources(cpus=3))[0].count == 4
    with pytest.raises(InputError, match="20G at most"):
        orders.kinds(configured(disk="40G"), Resources(cpus=2))


@pytest.mark.parametrize(("lease", "idle"), [(600, "900"), (60, "120"), (2, "7"), (None, "0")])
def test_a_pod_outlasts_its_lease_by_a_bounded_time(lease, idle):
    env = orders.environment(configured(), evolve(PLAN, lease=lease), MARKER)
    assert env["SLURMGATE_POD_IDLE"] == idle


def test_gpu_types_keep_their_order_and_yield_to_the_ceiling():
    sxm, pcie, l4 = (gpu.id for gpu in CATALOG)
    assert kinds(Gpus(1), gpu_types=[sxm, "l4", sxm]) == [sxm, l4]
    assert kinds(Gpus(1, "h100"), gpu_types=[l4]) == [pcie, sxm]
    assert kinds(Gpus(8, "h100")) == [sxm]
    assert kinds(Gpus(2, "h100"), max_price=4) == [pcie]


@pytest.mark.parametrize(
    ("gpus", "words"),
    [
        (Gpus(1), "needs a GPU type"),
        (Gpus(1, "h10"), "no GPU type 'h10'"),
        (Gpus(3, "l4"), "more than the 2"),
        (Gpus(1, "h100"), r"\$2 an hour, over the max_price of \$1"),
    ],
)
def test_what_can_never_be_had_is_refused(gpus, words):
    with pytest.raises(InputError, match=words):
        kinds(gpus, max_price=1)


def test_processors_are_rounded_up_to_a_power_of_two():
    counts = [orders.kinds(configured(), Resources(cpus=n))[0].count for n in (None, 1, 4, 5)]
    assert counts == [2, 2, 4, 8]


def test_a_page_gives_its_cursor_and_skips_other_names():
    paging = {"hasNextPage": True, "nextCursor": "c2"}
    page = {"pods": [{"name": "notebook"}, LISTED], "pagination": paging}

    (pod,), cursor = pods.parse_page(page, "slurmgate-")

    assert (pod.id, pod.created_at, pod.address, cursor) == ("p1", 86400, None, "c2")


@pytest.mark.parametrize(
    "page",
    [
        {},
        {"pods": {}},
        {"pods": [LISTED | {"id": "../volumes"}]},
        {"pods": [], "pagination": {"hasNextPage": True, "nextCursor": None}},
    ],
)
def test_an_unreadable_list_is_not_an_empty_one(page):
    with pytest.raises(ValueError):
        pods.parse_page(page, "slurmgate-")


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["id", "direct", "host", pods.MARKER_VARIABLE]), inner)
    ),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from([*LISTED, "cost", "env", "gpu", "ssh", "dataCenterId"]), JSON)
def test_an_odd_field_is_refused_or_leaves_the_pod_a_stranger(name, value):
    try:
        pod = pods.parse_pod(LISTED | {name: value})
    except ValueError:
        return
    assert ownership.recognise(pod, KEY) is None


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("Thu, 01 Jan 1970 00:01:00 GMT", 50),
        ("", 1),
        ("nan", 1),
        ("-3", 0),
        ("1e9", 3600),
    ],
)
def test_retry_after(header, seconds):
    assert retry_after(header, now=10) == seconds
