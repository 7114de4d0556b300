"""What `sync` stores, and `init --sync`."""

import json
import shlex
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from slurmgate.cli import commands
from slurmgate.config import project
from slurmgate.sync.journal import parse_entry
from slurmgate.unattended import read_variables
from tests.support.repos import Repo

REPOSITORY = "git.example.org/org/app"
(SAMPLE,) = (Path(__file__).parents[2] / "fixtures/sync-1").glob("*.ended")


def test_an_entry_of_format_1_is_read_and_keeps_its_key():
    entry = parse_entry(SAMPLE.read_text(), SAMPLE.stem, REPOSITORY)

    assert (entry.target.key, entry.target.pull_request) == (SAMPLE.stem, 7)
    assert (entry.suites["unit"].state, entry.ended) == ("failure", True)


@pytest.mark.parametrize(
    "change",
    [{"format": 2}, {"config": "main"}, {"to_run": ["other"]}, {"target": {"sha": "b" * 40}}],
    ids=lambda change: next(iter(change)),
)
def test_an_altered_entry_is_refused(change):
    stored = json.loads(SAMPLE.read_text())
    altered = stored | change | {"target": stored["target"] | change.get("target", {})}
    with pytest.raises(ValueError, match=r"format 2|not an entry"):
        parse_entry(json.dumps(altered), SAMPLE.stem, REPOSITORY)


def test_init_prints_the_lines_and_writes_the_workflow(tmp_path, monkeypatch):
    repo = Repo.create(tmp_path / "repo")
    repo.git("remote", "add", "origin", "https://github.com/my-org/app.git")
    monkeypatch.chdir(repo.path)

    done = CliRunner().invoke(commands, ["init", "--sync", "--branch", "stable"], env={"A": "b"})

    cron, scrontab = (line for line in done.stdout.splitlines() if line[:1] not in "#")
    assert cron == scrontab and cron.startswith("*/5 * * * * ")
    flags = commands.commands["sync"].make_context("sync", shlex.split(cron)[10:-2]).params
    assert (flags["repository"], flags["branch"]) == ("https://github.com/my-org/app.git", "stable")
    assert read_variables(Path(flags["state"]), "sync").keys() & {"PATH", "A"} == {"PATH"}
    workflow = yaml.safe_load((repo.path / ".github/workflows/slurm-sync.yml").read_text())
    assert workflow["jobs"]["sync"]["steps"][0]["with"]["branch"] == "stable"
    config = project.parse((repo.path / "slurmgate.toml").read_bytes())
    assert list(config.suites["smoke"].on) == ["push", "pull_request"]
    assert "Ask the centre" in done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--sync"], "Give --repository"),
        (["--sync", "--repository", "https://git.example.org/org/app"], "--api-url"),
        (["--sync", "--serve"], "only one"),
        (["--sync", "--client", "ci"], "for init --serve"),
        (["--repository", "https://github.com/my-org/app"], "for init --sync or --serve"),
    ],
)
def test_init_refuses_what_does_not_fit(flags, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(commands, ["init", *flags])
    assert done.exit_code and cause in f"{done.stderr} {done.exception}"
    assert not list(tmp_path.iterdir())
