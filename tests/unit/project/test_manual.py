"""The manual's samples work, and its links lead somewhere."""

import json
import re
import tomllib
from pathlib import Path
from urllib.parse import unquote

import click
import pytest
from click.testing import CliRunner

from slurmgate.cli import commands
from slurmgate.model.clusters import KINDS
from tests.support.manual import PAGES, ROOT, blocks, calls, inline, samples
from tests.support.repos import Repo
from tests.support.ssh_keys import make_key


def invoke(*arguments, env=None):
    result = CliRunner().invoke(commands, arguments, env=env, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def parse(arguments, whole):
    """Runs nothing. Prose may name a command or a flag and leave the rest out."""
    command = commands
    while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
        word, *arguments = arguments
        if word == "COMMAND":
            return
        assert word in command.commands, f"there is no command {word}"
        command = command.commands[word]
    try:
        command.make_context("slurmgate", list(arguments)).close()
    except click.exceptions.Exit as stop:
        assert stop.exit_code == 0
    except (click.MissingParameter, click.BadOptionUsage):
        if whole:
            raise


@pytest.mark.parametrize("page", PAGES)
def test_every_command_parses(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("signing-key.pub").touch()
    for script in blocks(page, "sh", "bash", "console"):
        for arguments in calls(script):
            parse(arguments, whole=True)
    for span in inline(page, "code_inline"):
        for arguments in calls(span.content):
            parse(arguments, whole=False)


@pytest.mark.parametrize("line", ["slurmgate rnu", "a; slurmgate lab up --gpus 1 # comment"])
def test_a_wrong_command_would_be_noticed(line):
    (arguments,) = calls(line)
    with pytest.raises((AssertionError, click.UsageError)):
        parse(arguments, whole=False)


def named_files(table):
    """A stand-in for each file of the reader's repository that a config names."""
    files = {}
    for key, value in table.items():
        if isinstance(value, dict):
            files |= named_files(value)
        elif key == "key_files":
            files |= {pattern.replace("*", "a"): "" for pattern in value}
        elif key == "workdir":
            files[f"{value}/README"] = ""
        elif key == "script" or (key == "build" and "key_files" not in table):
            files[value] = "#!/bin/sh\ntrue\n"
        elif key == "template":
            jobs = [text for page in PAGES for text in blocks(page, "yaml") if "kind: Job" in text]
            example = ROOT / "examples" / value.rpartition("/")[2]
            files[value] = example.read_text() if example.exists() else jobs[0]
    return files


EXAMPLE = pytest.param((ROOT / "examples/slurmgate.toml").read_text(), id="example")


@pytest.mark.parametrize("text", [*samples("toml"), EXAMPLE])
def test_every_config_plans_for_its_back_end(text, tmp_path, monkeypatch):
    config = tomllib.loads(text)
    repo = Repo.create(tmp_path / "repo", {"slurmgate.toml": text, **named_files(config)})
    for branch in config.get("source", {}).get("branches", ()):
        repo.git("update-ref", f"refs/remotes/origin/{branch}", "HEAD")
    monkeypatch.chdir(repo.path)
    workloads = [["--suite", name] for name in config.get("suites", ())] or [["--", "true"]]
    for backend in [name for name in KINDS if name in config] or ["slurm"]:
        for workload in workloads:
            assert repo.head in invoke("run", "--dry-run", "--backend", backend, *workload)


@pytest.mark.parametrize("route", samples("json", "ssh-config", having='"login"|(?m:^Host )'))
def test_setup_ssh_accepts_every_route(route, tmp_path):
    key = make_key(tmp_path / "key")
    if route.startswith("{"):
        parsed = json.loads(route)
        hops = [(h["hostname"], h.get("port")) for h in (parsed["login"], *parsed.get("jumps", ()))]
    else:
        hosts = re.split(r"(?m)^Host ", route)[1:]
        fields = [dict(re.findall(r"(?m)^\s+(\w+) (.*)", host)) for host in hosts]
        hops = [(each["HostName"], each.get("Port")) for each in fields]
    names = [host if port in (None, 22, "22") else f"[{host}]:{port}" for host, port in hops]
    secrets = {
        "SLURM_SSH_CONFIG": route,
        "SLURM_SSH_KEY": key.private,
        "SLURM_GATEWAY_SSH_KEY": key.private,
        "SLURM_KNOWN_HOSTS": "".join(f"{name} {key.public}\n" for name in names),
    }

    invoke("setup-ssh", "--directory", str(tmp_path / "ssh"), env=secrets)

    written = (tmp_path / "ssh/config").read_text()
    assert all(host in written for host, _ in hops)
    assert "Host ci-slurm-login" in written


def anchors(page):
    """As GitHub makes them from headings."""
    tokens = PAGES[page]
    titles = [tokens[n + 1] for n, token in enumerate(tokens) if token.type == "heading_open"]
    texts = ["".join(child.content for child in title.children) for title in titles]
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_resolves(page):
    def resolves(link):
        name, _, anchor = unquote(link).partition("#")
        target = ((ROOT / page).parent / name).resolve() if name else (ROOT / page).resolve()
        if not (target.exists() and target.is_relative_to(ROOT.resolve())):
            return False
        return not anchor or anchor in anchors(str(target.relative_to(ROOT.resolve())))

    links = [token.attrs["href"] for token in inline(page, "link_open")]
    assert [link for link in links if not re.match(r"\w+:", link) and not resolves(link)] == []


@pytest.mark.parametrize("page", ["SECURITY.md", "docs/architecture.md", "docs/testing.md"])
def test_every_test_and_sample_that_a_page_names_exists(page):
    spans = [span.content for span in inline(page, "code_inline")]
    named = [span for span in spans if span.startswith("tests/")]
    assert named
    assert [name for name in named if not (ROOT / name.partition("::")[0]).exists()] == []
