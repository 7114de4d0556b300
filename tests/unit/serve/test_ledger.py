"""The files that `serve` keeps, and `init --serve`."""

import json
import os
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from slurmgate.cli import commands
from slurmgate.config.prepare import is_run_key
from slurmgate.model.errors import InputError, RefusedError
from slurmgate.serve.ledger import Ledger
from slurmgate.unattended import read_variables
from tests.support.repos import Repo
from tests.support.ssh_keys import make_key

URL = "https://git.example.org/org/app"
SAMPLE = Path(__file__).parents[2] / "fixtures/serve-1/entry.json"


@pytest.fixture
def ledger(tmp_path):
    return Ledger(str(tmp_path), URL, "ci")


def test_an_entry_of_format_1_is_found_and_read(ledger, tmp_path):
    stored = tmp_path / "clients/ci-f25d73d8/runs/k.json"
    stored.parent.mkdir(parents=True)
    stored.write_bytes(SAMPLE.read_bytes())

    entry = ledger.read("k")

    assert (entry.question.suites, entry.approval.approver) == (("unit",), "writer")
    assert entry.cluster.remote_root == "/srv/slurmgate"
    assert ledger.key_on_cluster("k") == "ci-k-7e3ac0baed57c96bda613604"


def test_no_two_clients_or_repositories_share_a_run(tmp_path):
    names = [(URL, "a", "b-c"), (URL, "a-b", "c"), (f"{URL}2", "a", "b-c")]
    names += [(URL, "a" * 63 + end, "k" * 95 + last) for end in "12" for last in "12"]
    keys = {Ledger(str(tmp_path), url, client).key_on_cluster(key) for url, client, key in names}
    assert len(keys) == len(names) and all(map(is_run_key, keys))


def test_a_request_is_one_bounded_line_of_the_log(ledger, tmp_path):
    assert ledger.log(request='run\n{"client": "other"}\udc80' + "x" * 9000)

    (path,) = tmp_path.glob("requests/*.jsonl")
    (line,) = path.read_text().splitlines()
    assert (json.loads(line)["client"], path.stat().st_mode & 0o777) == ("ci", 0o600)
    assert 8192 < len(line) < 8400


def test_variables_are_read_as_people_save_them_and_only_from_a_private_file(tmp_path):
    path = tmp_path / "serve.env"
    path.write_bytes(b'\xef\xbb\xbf# note\r\nA=$b c=#d # why\r\n\r\nexport B="two # words" #\r\n')
    path.chmod(0o644)
    with pytest.raises(RefusedError, match="chmod"):
        read_variables(tmp_path, "serve")
    path.chmod(0o600)
    assert read_variables(tmp_path, "serve") == {"A": "$b c=#d", "B": "two # words"}

    path.write_bytes(b"KEY='one\r\n# two\r\nC=3'\r\nEMPTY=\nLAST=\"it's\"")
    assert read_variables(tmp_path, "serve") == {
        "KEY": "one\n# two\nC=3",
        "EMPTY": "",
        "LAST": "it's",
    }

    for bad in ("hunter2", 'B="hunter2', "B='hunter'2"):
        path.write_text(f"A=1\n{bad}\n")
        with pytest.raises(InputError, match=r"^Line 2 of \S+ is not NAME=VALUE.$"):
            read_variables(tmp_path, "serve")


def test_old_records_go_but_not_that_of_an_active_run(ledger, tmp_path):
    with ledger.lock():
        (folder,) = tmp_path.glob("clients/*")
    old = [folder / name for name in ("runs/a.json", "runs/b.json", "active/b", "work/w/file")]
    for path in old:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    for path in (*old, old[-1].parent):
        os.utime(path, (0, 0))

    ledger.close()

    assert [path.exists() for path in old] == [False, True, True, False]


def test_init_prints_one_line_for_this_checkout_and_copies_no_secret(tmp_path, monkeypatch):
    repo, key = Repo.create(tmp_path / "repo"), make_key(tmp_path / "key")
    repo.git("remote", "add", "origin", URL)
    monkeypatch.chdir(repo.path)
    words = ["init", "--serve", "--suite", "unit", "--public-key", f"{key.path}.pub"]

    done = CliRunner().invoke(commands, words, env={"SLURM_CONF": "/s.conf", "TOKEN": "hunter2"})

    options, command, public = done.stdout.split('"')
    assert (options, public) == ("restrict,command=", f" {key.public}\n")
    flags = commands.commands["serve"].make_context("serve", shlex.split(command)[5:]).params
    assert (flags["repository"], flags["branch"], flags["suites"]) == (URL, "main", ("unit",))
    variables = read_variables(Path(flags["state"]), "serve")
    assert variables["SLURM_CONF"] == "/s.conf" and "TOKEN" not in variables
    assert not (repo.path / "slurmgate.toml").exists()
    refused = CliRunner().invoke(commands, [*words[:-1], str(key.path)])
    assert "not one public key" in str(refused.exception)
