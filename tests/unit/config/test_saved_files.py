"""Files as editors and clipboards leave them mean what clean ones do."""

import io
import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from slurmgate.config import project
from slurmgate.evidence import junit
from slurmgate.model.errors import InputError
from slurmgate.model.text import suggestion
from slurmgate.ssh.credentials import write_credentials

SAVED = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace("\n", "\t\n\t"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "notepad": lambda text: "\ufeff\r\n" + text.replace("\n", "\r\n").rstrip(),
}
ROUTES = {
    "json": json.dumps({"login": {"hostname": "LocalHost", "user": "ci"}}, indent=1),
    "openssh": "# café\nhost ci-slurm-login\nHOSTNAME\tLocalHost\nuser = ci\n",
}
saved = pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)


@pytest.fixture(scope="module")
def secrets():
    key, forms = ed25519.Ed25519PrivateKey.generate(), serialization
    private = key.private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption()
    )
    public = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    return {"key": private.decode(), "known_hosts": f"LOCALHOST\t{public.decode()} zoë\n"}


@saved
@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_ssh_secrets(save, route, secrets, tmp_path):
    folder = tmp_path / "clés ssh"

    def written(change):
        values = {name: change(text) for name, text in (secrets | {"config": route}).items()}
        write_credentials(folder, gateway_key=None, **values)
        return {path.name: path.read_text() for path in folder.iterdir()}

    clean = written(str)
    assert "HostName localhost\n  Port 22\n  User ci\n" in clean["config"]
    assert written(save) == clean


@saved
def test_config(save):
    config = project.parse(save('[suites."été"]\ncommand = "echo é"\ngpus = 2\n').encode())
    assert config.suites == {"été": project.Suite(command="echo é", gpus=2)}


@saved
def test_a_report_whose_states_are_in_capitals(save):
    report = """<?xml version="1.0" encoding="utf-8"?>
<TestSuite>
<TestCase name="café" status="FAILED"/>
<TestCase name="later" result="Skipped"/>
</TestSuite>
"""
    read = junit.parse(io.BytesIO(save(report).encode()))
    assert (read.tests.total, read.tests.failed, read.tests.skipped) == (2, 1, 1)
    assert read.failures[0].name == "café"


@pytest.mark.parametrize(
    ("name", "limit", "words"),
    [
        ("config", 64 << 10, "SLURM_SSH_CONFIG is larger than 64 KiB"),
        ("key", 32 << 10, "SLURM_SSH_KEY is larger than 32 KiB"),
        ("known_hosts", 4 << 20, "SLURM_KNOWN_HOSTS is larger than 4 MiB"),
    ],
)
def test_a_secret_past_its_limit(name, limit, words, secrets, tmp_path):
    values = secrets | {"config": ROUTES["json"], name: "#" * (limit + 1)}
    with pytest.raises(InputError, match=words):
        write_credentials(tmp_path / "ssh", gateway_key=None, **values)
    assert not (tmp_path / "ssh").exists()


@pytest.mark.parametrize(
    ("typed", "meant"), [("gpu", "GPU"), ("e\u0301te\u0301", "été"), ("A_B", "a-b")]
)
def test_the_nearest_name_is_found_however_it_is_spelled(typed, meant):
    assert suggestion(typed, ["GPU", "été", "a-b"]) == f"Did you mean {meant!r}?"


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("[suites.a]\ncommand = \u201cls\u201d", "line 2.*LEFT DOUBLE QUOTATION MARK"),
        ("[suites.a]\ngpus\u00a0= 1", "line 2.*NO-BREAK SPACE"),
        ("[suites.a]\ntime_limit = 30m", "line 2.*needs straight quotes"),
        ("[slurm]\ngpus = 1", r"'gpus' in \[slurm\]. It belongs under \[suites.NAME\]"),
        ("[suites.a]\nTime-Limit = '1h'", "Did you mean 'time_limit'"),
    ],
)
def test_a_mistake_in_the_config_is_named(toml, words):
    with pytest.raises(InputError, match=f"^slurmgate.toml.*{words}"):
        project.parse(toml.encode())
