import os
import stat
from contextlib import closing

import pytest

from tests.support.agents import ODD, RefusedError, Server


def test_it_says_who_and_what_it_is(server, version):
    assert server.hello["uid"] == os.getuid()
    assert server.hello["version"].startswith(version + ".")


def test_racing_controllers_agree_on_one_run_and_one_mark(server, environment, root):
    with closing(Server(environment)) as other:
        racers = list(enumerate([server, other] * 8))
        asked = [(s, s.ask("create_run", root, "k", None, payload=b"%d" % n)) for n, s in racers]
        records = {s.result(number)["record"] for s, number in asked}
        asked = [(s, s.ask("mark", root / "runs/k/stop", f"{ODD}{n}")) for n, s in racers]
        marks = {s.result(number) for s, number in asked}
    assert records == {(root / "runs/k/run.json").read_text()}
    assert marks == {os.readlink(root / "runs/k/stop")} == {server("read_run", root, "k")["stop"]}
    assert os.listdir(root / "runs") == ["k"]
    assert stat.S_IMODE((root / "runs/k").stat().st_mode) == 0o700


def test_a_run_can_be_born_stopped_and_is_removed_alone(server, root):
    assert (
        server("create_run", root, "k-1", "finalize", payload=b'{"nonce": "a"}')["stop"]
        == "finalize"
    )
    assert server("create_run", root, "k-10", None, payload=b"b")["stop"] is None
    assert not server("remove_run", root, "k-1", "an earlier run of that key")
    assert server("remove_run", root, "k-1", "a")
    assert [run["key"] for run in server("list_runs", root, "")] == ["k-10"]


def test_a_foreign_folder_is_neither_adopted_nor_changed(server, root):
    (root / "runs/k/theirs").mkdir(parents=True)
    with pytest.raises(RefusedError) as caught:
        server("create_run", root, "k", None, payload=b"a")
    assert (caught.value.code, caught.value.path) == ("EEXIST", str(root / "runs/k"))
    assert os.listdir(root / "runs/k") == ["theirs"]


def test_a_root_that_anyone_can_write_to_is_refused_by_name(server, root):
    (root / "runs").mkdir()
    (root / "runs").chmod(0o777)
    with pytest.raises(RefusedError) as caught:
        server("create_run", root, "k", None, payload=b"a")
    assert (caught.value.code, caught.value.path) == ("EPERM", str(root / "runs"))


def test_a_watch_holds_up_nothing_and_ends_on_a_change(server, attempt):
    made = attempt("true")
    os.mkfifo(made.folder / "exit-0")
    first = server("watch", made.folder, "", 0.01, 0)
    assert first["values"]["exit-0"] == ""
    waiting = server.ask("watch", made.folder, first["version"], 0.01, 600)
    server("mark", made.folder / "claim", "7")
    assert server.result(waiting)["values"]["claim"] == "7"


def test_commands_get_their_words_as_they_are(server):
    argv = ["sh", "-c", 'printf "%s|%s|%s" "$1" "$V" "$HOME"; exit 3', "-", "$(id) é"]
    done = server("run_command", argv, {"V": "日"}, ["HOM"], 100)
    assert (done["stdout"], done["status"]) == ("$(id) é|日|", 3)
    assert server("run_command", ["sleep", "600"], {}, [], 0.01)["status"] is None


def test_every_request_is_answered(server):
    with pytest.raises(RefusedError, match="too large"):
        server("run_command", ["head", "-c", "900000", "/dev/zero"], {}, [], 100)
    with pytest.raises(RefusedError, match="nonsense"):
        server("nonsense")
    assert server("ping") is None


def test_noise_ends_it_without_a_traceback(environment):
    with closing(Server(environment)) as server:
        server.write(b"Welcome to the cluster\n")
        assert server.process.wait() == 1
        assert server.process.stderr.read().startswith(b"slurmgate: it is not a frame")


@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_no_run_is_made_or_joined_where_others_can_write(server, root, mode):
    server("create_run", root, "earlier", None, payload=b"{}")
    (root / "runs").chmod(mode)

    for key in ("earlier", "new"):
        with pytest.raises(RefusedError, match="Another account"):
            server("create_run", root, key, None, payload=b"{}")
    assert server("read_run", root, "earlier"), "it can still be cancelled"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_a_run_that_another_account_put_there_is_not_read(server, root):
    server("create_run", root, "planted", None, payload=b"{}")
    os.chown(root / "runs/planted", 12345, -1)

    with pytest.raises(RefusedError, match="Another account owns it"):
        server("read_run", root, "planted")


def test_a_new_root_is_private_whatever_the_umask(environment, root):
    earlier = os.umask(0o002)
    try:
        lax = Server(environment)
    finally:
        os.umask(earlier)
    with closing(lax):
        lax("create_run", root / "new/root", "k", None, payload=b"{}")

    assert {stat.S_IMODE(p.stat().st_mode) for p in root.rglob("*") if p.is_dir()} == {0o700}
