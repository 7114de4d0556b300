"""Login nodes as sites set them up: other shells, talkative rc files, a strict sshd, no Python."""

import pytest
import trio

import slurmgate
from slurmgate.lab import debian
from slurmgate.workspace import bundle, transport
from tests.support.site import Site

SHELLS = ("tcsh", "fish")
RC_FILES = {"bash": ".bashrc", "tcsh": ".tcshrc", "fish": ".config/fish/config.fish"}
STRICT_SSHD = [
    "Subsystem sftp /bin/false",
    "MaxSessions 1",
    "MaxStartups 1",
    # The account's own shell can be changed only by root, so this hands over to another.
    'ForceCommand exec "$HOME/shell" -c "$SSH_ORIGINAL_COMMAND"',
]


@pytest.fixture(scope="module")
def strict_lab(make_lab):
    with make_lab(sshd_config=STRICT_SSHD) as lab:
        yield lab


@pytest.fixture
def site(strict_lab, tmp_path):
    with Site(strict_lab, tmp_path) as made:
        yield made
    strict_lab.run("rm", "-f", "shell", *RC_FILES.values())


def log_in_with(site, shell, rc=""):
    program = "/bin/bash"
    if shell in SHELLS:
        tree = debian.fetch(SHELLS, SHELLS, None, lambda _: None)
        program = debian.find_program(tree, shell) or tree / "bin" / shell
    site.lab.run("ln", "-s", program, "shell")
    site.lab.run("mkdir", "-p", ".config/fish")
    site.lab.run("tee", RC_FILES[shell], input=rc + "\n")


@pytest.mark.parametrize("shell", RC_FILES)
def test_a_run_passes_under_a_shell_whose_rc_file_prints(site, shell):
    seen = site.root.with_suffix(".rc")
    log_in_with(site, shell, f"echo Welcome; printf 'no line end'; touch {seen}")
    words = 'it\'s "$HOME" !! `x` \\ {a,b}'

    result = slurmgate.run(site.cluster(), site.request(["echo", words], artifact=["README"]))

    assert result.passed, result.reason
    assert seen.exists()
    assert site.log() == words + "\n"
    assert (site.output / "artifacts/README").read_text() == "sample\n"


async def test_runs_on_several_connections_all_get_past_max_startups(site):
    log_in_with(site, "bash")
    results = []

    def run(name):
        request = site.request(["true"], run_key=site.key + name, output=site.folder / name)
        results.append(slurmgate.run(site.cluster(), request))

    async with trio.open_nursery() as nursery:
        for name in "abc":
            nursery.start_soon(trio.to_thread.run_sync, run, name)

    assert [result.outcome for result in results] == ["passed"] * 3


def test_an_rc_file_that_reads_input_is_named_and_given_none(site, monkeypatch):
    monkeypatch.setattr(transport, "START_TIMEOUT", 1.0)
    monkeypatch.setattr("slurmgate.workspace.agent_client._FIRST_CONTACT", 0.5)
    eaten = site.root.with_suffix(".eaten")
    log_in_with(site, "bash", f"cat >> {eaten}")

    with pytest.raises(slurmgate.InfrastructureError, match="start-up file there reads input"):
        slurmgate.run(site.cluster(), site.request(["true"]))

    assert not eaten.exists() or eaten.read_bytes() == b""
    assert not site.jobs()


def test_a_login_node_without_python_says_so_after_one_login(site, monkeypatch):
    logins = site.root.with_suffix(".logins")
    log_in_with(site, "tcsh", f"echo in >> {logins}; setenv PATH {site.lab.bin_dir}")
    (site.lab.bin_dir / "sh").symlink_to("/bin/sh")
    monkeypatch.setattr(bundle, "COMMAND", bundle.COMMAND.replace(" /usr/", " /absent/"))

    with pytest.raises(slurmgate.InfrastructureError, match=r"no Python 3\.6 or later.*PATH"):
        slurmgate.run(site.cluster(), site.request(["true"]))

    assert logins.read_text() == "in\n"
