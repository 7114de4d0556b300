"""What goes wrong with the API or a pod. The `account` fixture checks for leaks and trespasses."""

import json
import time

import pytest

from tests.support.labs import eventually
from tests.support.runpod.account import NEEDS_ROOT
from tests.support.runpod.service import LARGE, MEDIUM, SMALL
from tests.support.runpod.wire import Call, Reply, problem

pytestmark = NEEDS_ROOT
extended = pytest.mark.extended

GPU = ("--gpus", "1")
HELD = "echo begun; until [ -e /tmp/go ]; do sleep 0.1; done; echo ended"
GARBAGE = {
    "html": Reply(200, b"<html>\xff maintenance</html>"),
    "shape": Reply(200, {"pods": [{"id": 7, "env": []}, None], "id": None, "ssh": 3}),
    "array": Reply(200, []),
    "deep": Reply(200, b"[" * 200_000),
    "cut": Reply(200, b'{"pods": [', {"Content-Length": 999, "Connection": "close"}),
    "huge": lambda call: Reply(200, b'{"pods": [' + b" " * (100 << 20)),
}


def hold(account, *flags):
    run = account.start(HELD, *GPU, *flags).wait_for("begun")
    return run, account.api.left[-1]


def let_go(pod):
    pod.container.shell("touch /tmp/go")


def types_asked(api):
    return [call.body["gpu"]["id"] for call in api.seen("create")]


def done_then(api, reply):
    def fault(call):
        api.answer(call)
        return reply

    return fault


def test_gpu_types_are_tried_in_order_until_one_has_capacity(account):
    api = account.api
    account.configure_pods([LARGE, SMALL, MEDIUM])
    api.sold_out.update([LARGE, SMALL, MEDIUM])

    run = account.start("true", "--gpus", "2")
    eventually(lambda: run.ended or [call.status for call in api.seen("create")][:3] == [400] * 3)
    api.sold_out.remove(SMALL)

    run.wait(0)
    assert types_asked(api)[:3] == [LARGE, SMALL, MEDIUM]
    order = {"id": SMALL, "count": 2, "minCudaVersion": "12.8"}
    assert [pod.body["gpu"] for pod in api.made] == [order]


def test_a_pod_that_is_slow_to_boot_is_asked_for_by_its_id_alone(account):
    api = account.api
    api.boots = False

    run = account.start("echo once", *GPU)
    eventually(lambda: run.ended or len(api.seen("get")) >= 3)
    pages = len(api.seen("list"))
    eventually(lambda: run.ended or len(api.seen("get")) >= 6)
    assert len(api.seen("list")) == pages
    api.boot(api.made[0])

    run.wait(0)
    assert account.log() == "once\n"


@extended
def test_a_type_that_the_account_may_not_use_is_skipped(account):
    account.configure_pods([LARGE, SMALL])
    account.api.inject("create", problem(403, "no access to this pool"))

    account.run("true", *GPU)

    assert types_asked(account.api) == [LARGE, SMALL]


@extended
def test_a_pod_that_never_starts_is_ended_at_the_queue_timeout(account):
    account.api.boots = False

    account.run("true", *GPU, "--queue-timeout", "3s", expect=4)

    assert account.result()["outcome"] == "queue_timeout"


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param(None, id="dropped"),
        pytest.param(problem(504), id="504", marks=extended),
        pytest.param(Reply(201, b'{"id": '), id="garbled", marks=extended),
    ],
)
def test_a_pod_whose_create_reply_is_lost_is_found(account, reply):
    account.api.inject("create", done_then(account.api, reply))

    account.run("echo once", *GPU)

    assert len(account.api.made) == 1
    assert account.log() == "once\n"


@pytest.mark.parametrize("calls_later", [1, pytest.param(1000, marks=extended)])
def test_a_pod_that_is_made_late_is_not_left_as_a_second(account, calls_later):
    """It appears after so many more calls, or else just as the controller asks for another."""
    api, lost = account.api, []

    def catch_up(call):
        due = lost and (call.kind == "create" or len(api.calls) - lost[1] > calls_later)
        if due:
            api.answer(lost[0])
            lost.clear()
        return api.answer(call)

    api.inject("create", lambda call: lost.extend([call, len(api.calls)]))
    api.inject(None, catch_up, times=None)

    account.run("echo once", *GPU)

    assert api.made
    assert not lost
    assert account.log() == "once\n"


@extended
def test_a_pod_that_turns_up_during_the_job_is_ended_at_once(account):
    api = account.api
    api.inject("create", lambda call: None)
    run, pod = hold(account)

    assert api.answer(api.seen("create")[0]).status == 201

    eventually(lambda: api.left == [pod])
    let_go(pod)
    run.wait(0)


@extended
def test_a_restart_that_wipes_the_disk_is_an_infrastructure_failure(account):
    api = account.api
    run, pod = hold(account, "--retries", "0")

    api.answer(Call("POST", f"/v2/pods/{pod.id}/action", {}, api.key, {"action": "restart"}))

    run.wait(7)


def test_retry_after_is_honoured(account):
    api = account.api
    for kind in ("create", "delete"):
        api.inject(kind, problem(429, headers={"Retry-After": 2}))

    account.run("true", *GPU)

    for kind in ("create", "delete"):
        refused, repeated = api.seen(kind)[:2]
        assert repeated.at - refused.at >= 2
    assert len(api.made) == 1


def test_server_errors_are_ridden_out(account):
    for kind, status in {"list": 500, "get": 502, "delete": 503}.items():
        account.api.inject(kind, problem(status))

    account.run("true", *GPU)

    assert len(account.api.made) == 1


@extended
def test_a_create_that_failed_outright_is_repeated(account):
    account.api.inject("create", problem(503))

    account.run("true", *GPU)

    assert len(account.api.made) == 1


@pytest.mark.parametrize(
    "name", [name if name == "shape" else pytest.param(name, marks=extended) for name in GARBAGE]
)
def test_a_senseless_reply_is_never_taken_for_a_missing_pod(account, name):
    run, _ = hold(account)
    run.kill()
    for kind in ("list", "get"):
        account.api.inject(kind, GARBAGE[name])

    first = account.finalize("--cancel-if-active", home="elsewhere", expect=None)

    assert first.code == (7 if account.api.left else 0), first.text
    assert len(first.text) < 10_000
    account.api.mend()
    account.finalize("--cancel-if-active", home="elsewhere")


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (problem(402, "the balance is too low"), "balance"),
        (problem(422, "validation failed", errors=["body.disk: too large"]), "body.disk"),
    ],
    ids=["402", "422"],
)
def test_a_hopeless_create_is_explained_and_not_repeated(account, reply, words):
    account.configure_pods([SMALL, LARGE])
    account.api.inject("create", reply, times=None)

    run = account.run("true", *GPU, expect=None)

    assert run.code in (2, 7), run.text
    assert words in run.text
    assert len(account.api.seen("create")) == 1


def test_a_wrong_key_is_named_but_not_shown(account):
    run = account.run("true", *GPU, env={"RUNPOD_API_KEY": "rpa_mistyped"}, expect=None)

    assert run.code in (2, 3, 7), run.text
    assert "RUNPOD_API_KEY" in run.text
    assert "rpa_mistyped" not in run.text
    assert not account.api.made


@extended
def test_pages_that_never_end_are_an_error(account):
    page = {"pods": [], "pagination": {"hasNextPage": True, "nextCursor": "again"}}
    account.api.inject("list", Reply(200, page), times=None)

    account.finalize("--cancel-if-active", expect=7)


def test_a_changed_port_is_followed(account):
    run, pod = hold(account)

    pod.container.move()
    let_go(pod)

    run.wait(0)
    assert account.log() == "begun\nended\n"
    assert account.api.made == [pod]


@pytest.mark.parametrize("status", ["TERMINATED", pytest.param("ERROR", marks=extended)])
def test_a_lost_pod_is_retried_on_a_new_one(account, status):
    api = account.api
    run, pod = hold(account, "--retries", "1")

    api.halt(pod, status)
    eventually(lambda: run.ended or (len(api.made) == 2 and api.made[1].container))
    assert not run.ended, run.text
    assert pod.status == "TERMINATED"
    eventually(lambda: run.ended or run.text.count("begun") > 1)
    let_go(api.made[1])

    run.wait(0)
    assert [each["outcome"] for each in account.result()["earlier_attempts"]] == ["infrastructure"]


@pytest.mark.parametrize("status", ["ERROR", pytest.param("EXITED", marks=extended)])
def test_a_broken_pod_is_an_infrastructure_failure(account, status):
    run, pod = hold(account, "--retries", "0")

    account.api.halt(pod, status)

    run.wait(7)
    assert account.result()["outcome"] == "infrastructure"
    assert "begun" in account.log()


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param(problem(403, "this key is read-only"), id="refused"),
        pytest.param(problem(500), id="failing", marks=extended),
        pytest.param(Reply(204), id="ignored", marks=extended),
    ],
)
def test_a_pod_that_cannot_be_deleted_is_loud_until_finalize_ends_it(account, reply):
    for kind in ("delete", "action"):
        account.api.inject(kind, reply, times=None)

    run = account.run("true", *GPU, expect=7)

    (pod,) = account.api.left
    assert pod.id in run.text
    assert "finalize" in run.text
    account.api.mend()
    account.finalize(home="elsewhere", output=account.folder / "second")


@extended
def test_a_lost_delete_reply_is_no_failure(account):
    account.api.inject("delete", done_then(account.api, None))

    account.run("true", *GPU)


def test_a_pod_with_another_host_key_is_refused_and_ended(account):
    api = account.api

    def boot_as_the_image_would(call):
        asked = call.body
        call.body = asked | {"args": ""}
        reply = api.answer(call)
        api.made[-1].body = asked
        return reply

    api.inject("create", boot_as_the_image_would, times=None)

    run = account.run("true", *GPU, expect=3)

    assert "host key" in run.text
    assert "Accepted publickey" not in api.log.read_text()


def test_pods_that_only_share_our_name_are_left_alone(account):
    api = account.api
    run, pod = hold(account)
    name = pod.body["name"]
    for other in (name, f"{name}0", f"my-{name}", name.upper()):
        api.add_foreign(other)
    api.add_foreign(name, env=dict.fromkeys(pod.body["env"], "theirs"))
    api.add_foreign("a copy", env=pod.body["env"])

    let_go(pod)

    run.wait(0)
    assert "left alone" in account.finalize("--cancel-if-active", expect=7).text
    account.cli("gc", *account.connection, "--older-than", "1s")


def test_gc_ends_a_leaked_pod_and_spares_one_in_use(account):
    api = account.api
    dead, leaked = hold(account)
    dead.kill()
    api.halt(leaked, "EXITED")
    live = account.start(HELD, *GPU, key="in-use", output=account.folder / "live").wait_for("begun")
    busy = api.made[1]

    shown = account.cli("gc", *account.connection, "--dry-run", home="elsewhere")
    assert leaked.id in shown.text
    assert api.left == [leaked, busy]
    account.cli("gc", *account.connection, home="elsewhere")
    assert api.left == [busy]

    let_go(busy)
    live.wait(0)


def test_gc_is_loud_about_a_pod_that_it_could_not_examine(account):
    run, pod = hold(account)
    account.api.inject("get", problem(403, "not for this key"), times=None)

    assert pod.id in account.cli("gc", *account.connection, home="elsewhere", expect=7).text

    account.api.mend()
    let_go(pod)
    run.wait(0)


@extended
def test_a_pod_stops_itself_when_its_lease_lapses(account):
    run, pod = hold(account, "--lease", "4s")

    run.kill()

    eventually(lambda: pod.status != "RUNNING")
    assert any(call.key == pod.key and call.method != "GET" for call in account.api.calls)
    account.finalize("--cancel-if-active", home="elsewhere")


def test_the_cost_is_the_price_for_the_pods_life(account):
    account.api.surcharge = 3600 - 0.5  # a dollar a second
    began = time.monotonic()

    account.run("sleep 2", *GPU)

    assert 2 <= account.result()["cost_usd"] <= time.monotonic() - began + 2


def test_a_type_above_the_price_ceiling_is_passed_over(account):
    account.configure_pods([MEDIUM, SMALL], max_price=1.5)

    account.run("true", "--gpus", "2")

    assert types_asked(account.api) == [SMALL]


def test_a_pod_dearer_than_listed_is_not_used(account):
    account.configure_pods(max_price=1.0)
    account.api.surcharge = 5

    run = account.run("echo begun", *GPU, "--queue-timeout", "20s", expect=None)

    assert run.code in (2, 4, 7), run.text
    assert "max_price" in run.text
    assert len(account.api.made) == 1
    assert "Accepted publickey" not in account.api.log.read_text()


def test_the_account_key_is_nowhere_in_the_pod_or_the_evidence(account):
    api = account.api
    run = account.start(f"env; {HELD}", *GPU).wait_for("begun")
    (pod,) = api.left

    inside = pod.container.shell(
        "find /root /tmp /run /workspace /etc/ssh /dev/shm -type f -exec cat {} +; "
        "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true"
    )
    let_go(pod)
    run.wait(0)

    assert "SLURMGATE_JOB_SOURCE_SHA" in inside
    files = [path for path in account.output.rglob("*") if path.is_file()]
    evidence = "".join(path.read_text(errors="replace") for path in files)
    for text in (inside, json.dumps(pod.body), run.text, evidence):
        assert api.key not in text
    assert pod.key not in evidence


def test_the_settings_reach_the_pod(account):
    account.configure_pods(image="team/ci:1", cloud="community", disk="30G", volume="vol1")

    account.run("true", *GPU)

    (body,) = [pod.body for pod in account.api.made]
    assert (body["image"], body["cloud"], body["disk"]) == ("team/ci:1", "COMMUNITY", 30)
    assert body["mounts"] == {"network": [{"volumeId": "vol1", "path": "/workspace"}]}
