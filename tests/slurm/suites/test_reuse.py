"""`reuse` on the lab: when an earlier pass stands for a run, and when a job must run."""

import json
import shutil
import time

import pytest

import slurmgate
from tests.support.ssh_keys import make_key

SUITE = """
[suites.unit]
command = '''
echo "commit=$(printenv | grep -c _SOURCE_)"
mkdir dist; echo "built by $SLURMGATE_JOB_KEY/$SLURMGATE_JOB_SHARD" > dist/wheel
echo '<testsuite><testcase name="a"/></testsuite>' > junit.xml
test ! -e {broken}
'''
artifacts = ["dist"]
junit = ["junit.xml"]
exclude = ["docs"]
reuse = "1h"
"""


class Runs:
    """Signed runs of one suite. Each run's name is its key and its output folder."""

    def __init__(self, site):
        self.site, self.key = site, make_key(site.folder / "signing-key")
        self.broken = site.lab.home / f"{site.root.name}.broken"
        self.configure()

    def configure(self, more=""):
        self.site.configure(SUITE.format(broken=self.broken) + more, {"docs/a.md": "a\n"})

    def run(self, name, **fields):
        defaults = {"output": self.site.folder / name, "signing_key": self.key.private}
        request = self.site.request(run_key=name, suite="unit", **defaults | fields)
        return slurmgate.run(self.site.cluster(), request)

    def real(self, name, **fields):
        result = self.run(name, **fields)
        assert result.passed, result.reason
        assert result.reused_from is None
        assert self.site.jobs(name)
        assert wheel(result).startswith(f"built by {name}/")
        return result

    def reused(self, name, origin, **fields):
        result = self.run(name, **fields)
        assert (result.outcome, result.reused_from) == ("passed", origin), result.reason
        assert not result.jobs
        assert not self.site.jobs(name)
        assert wheel(result).startswith(f"built by {origin}/")
        return result

    def rejoin(self, command, name, output, **options):
        options.setdefault("signing_key", self.key.private)
        return command(self.site.cluster(), name, output=self.site.folder / output, **options)

    @property
    def passes(self):
        return sorted(self.site.root.glob("passes/*"))


def wheel(result):
    return min(result.output.glob("artifacts/**/wheel")).read_text()


@pytest.fixture
def runs(site):
    return Runs(site)


def test_a_change_to_the_docs_costs_no_job_and_a_change_to_the_code_does(site, runs):
    first = runs.real("first")
    assert "commit=0" in site.log(first.output), "a job that may be reused is not told its commit"

    site.repo.commit({"docs/a.md": "b\n"})
    second = runs.reused("second", "first")
    assert (second.tests, second.source.sha) == (first.tests, site.repo.head)
    assert first.source.sha[:12] in site.log(second.output)
    assert "**Reused from:** first" in (second.output / "summary.md").read_text()
    gate = ["--public-key", f"{runs.key.path}.pub", "--source-sha", site.repo.head]
    assert "reusing first" in site.cli("verify", second.output, *gate, "--suite", "unit").stdout

    site.repo.commit({"README": "other\n"})
    runs.real("third")


def test_every_command_knows_a_reused_run(site, runs, monkeypatch):
    runs.real("first")
    result = runs.reused("second", "first", detach=True)
    seal = (result.output / "attestation.json").read_bytes()

    runs.reused("second", "first")
    ended = runs.rejoin(slurmgate.finalize, "second", "second", cancel_if_active=True)
    assert ended.reused_from == "first"
    assert runs.rejoin(slurmgate.resume, "second", "second", signing_key=None).passed
    assert (result.output / "attestation.json").read_bytes() == seal

    monkeypatch.setenv("XDG_STATE_HOME", str(site.folder / "another-machine"))
    runs.reused("second", "first", output=site.folder / "repeated")
    for command in (slurmgate.resume, slurmgate.finalize):
        again = runs.rejoin(command, "second", command.__name__)
        assert slurmgate.verify(again.output, public_key=runs.key.public).reused_from == "first"
        assert wheel(again) == wheel(result)
        unsure = runs.rejoin(command, "second", f"no-key-{command.__name__}", signing_key=None)
        assert (unsure.outcome, unsure.complete) == ("unknown", False)
    assert slurmgate.status(site.cluster(), "second").outcome == "passed"
    listed = json.loads(site.cli("list", *site.connection, "--json").stdout)
    assert [run["outcome"] for run in listed] == ["passed", "passed"]
    assert "No job" in site.cli("logs", *site.connection, "--run-key", "second", "--follow").text
    with pytest.raises(slurmgate.RefusedError):
        runs.run("second", no_reuse=True, output=site.folder / "insisting")

    shutil.rmtree(site.root / "runs/first")
    late = runs.rejoin(slurmgate.resume, "second", "late")
    assert (late.outcome, late.complete) == ("unknown", False)
    assert len(site.jobs()) == 1


def test_a_forged_record_causes_a_real_run(site, runs):
    runs.real("first")
    (genuine,) = runs.passes
    record = json.loads(genuine.read_text())
    site.repo.commit({"README": "other\n"})
    runs.broken.touch()
    assert runs.run("failing").outcome == "failed"
    runs.broken.unlink()
    key = json.loads((site.root / "runs/failing/run.json").read_text())["ticket"]["key"]

    genuine.with_name(key).write_text(json.dumps(record | {"key": key}))

    assert "is ignored" in (runs.real("second").output / "events.jsonl").read_text()


def test_a_foreign_record_causes_a_real_run(site, runs):
    runs.real("theirs", signing_key=make_key(site.folder / "other-key").private)
    (path,) = runs.passes
    runs.real("ours")
    assert runs.passes == [path], "both had the same key"


def test_an_expired_record_causes_a_real_run_and_nothing_extends_it(site, runs, monkeypatch):
    now = time.time

    def minutes_later(minutes):
        clock = type("Clock", (), {"time": staticmethod(lambda: now() + 60 * minutes)})
        for module in ("reuse", "active_run"):
            monkeypatch.setattr(f"slurmgate.controller.{module}.time", clock)

    runs.run("first", detach=True)
    minutes_later(30)
    monkeypatch.setenv("XDG_STATE_HOME", str(site.folder / "another-machine"))
    assert runs.rejoin(slurmgate.resume, "first", "resumed").passed
    minutes_later(40)
    runs.reused("second", "first")
    minutes_later(55)
    runs.reused("third", "first")
    minutes_later(61)
    runs.real("fourth")
    assert json.loads((site.root / "runs/fourth/run.json").read_text())["ticket"]["earlier"] is None


def test_an_unreviewed_pass_never_stands_for_a_reviewed_commit(site, runs):
    runs.real("unreviewed", allow_unreviewed=True)
    runs.reused("worktree", "unreviewed", worktree=True)
    (theirs,) = runs.passes
    runs.real("reviewed")

    (ours,) = set(runs.passes) - {theirs}
    ours.write_bytes(theirs.read_bytes())
    runs.real("after-a-copy")


def test_no_reuse_runs_all_the_same_and_its_failure_withdraws_the_pass(site, runs):
    runs.real("first")
    runs.broken.touch()
    site.env["SLURMGATE_SIGNING_KEY"] = runs.key.private
    site.run(None, "--no-reuse", expect=1)

    assert runs.rejoin(slurmgate.resume, "first", "again").passed
    assert runs.passes == []


def test_shards_files_come_back_and_a_changed_one_causes_a_real_run(site, runs):
    first = runs.real("first", shards=2)
    second = runs.reused("second", "first", shards=2)

    def files(result):
        found = (p for p in (result.output / "artifacts").rglob("*") if p.is_file())
        return {p.relative_to(result.output): p.read_bytes() for p in found}

    assert len(files(first)) == 4
    assert files(second) == files(first)

    (site.root / "runs/first/attempt-1/work-1/dist/wheel").write_text("built by other/1\n")
    third = runs.real("third", shards=2)
    assert not any(b"other" in data or b"first" in data for data in files(third).values())
    assert slurmgate.status(site.cluster(), "third").jobs


def test_a_failed_run_cannot_be_made_to_look_reused(site, runs):
    runs.real("first")
    runs.reused("second", "first")
    runs.broken.touch()
    assert runs.run("failed", env={"OTHER": "1"}).outcome == "failed"

    folder = site.root / "runs/failed"
    ticket = json.loads((site.root / "runs/second/run.json").read_text())["ticket"]
    record = json.loads((folder / "run.json").read_text())
    shutil.rmtree(folder / "attempt-1")
    for number, planted in enumerate((ticket, ticket | {"plan_digest": record["digest"]})):
        (folder / "run.json").write_text(json.dumps(record | {"ticket": planted}))
        assert runs.rejoin(slurmgate.resume, "failed", f"out-{number}").outcome == "unknown"


def test_without_a_signing_key_the_job_runs_and_a_warning_says_why(site, runs):
    assert "there is no signing key" in site.run(None).text
    assert runs.passes == []


@pytest.mark.extended
def test_gc_removes_passes_and_reused_runs(site, runs):
    runs.real("first")
    runs.reused("second", "first")
    site.cli("gc", *site.connection)
    runs.reused("third", "first")

    site.cli("gc", *site.connection, "--older-than", "0")

    assert runs.passes == list(site.root.glob("runs/*")) == []
    runs.real("fourth")


@pytest.mark.extended
def test_with_git_a_pass_stands_only_for_its_own_commit(site, runs):
    runs.configure("git = true")
    assert "commit=1" in site.log(runs.real("first").output)
    runs.reused("second", "first")
    site.repo.commit({"docs/a.md": "b\n"})
    runs.real("third")


@pytest.mark.extended
def test_an_approved_commit_shares_its_pass_with_no_other(site, runs):
    runs.configure("confine = false")
    approved = {"approved_by": "maria", "source_sha": site.repo.commit_aside({"docs/b.md": "b"})}
    runs.real("approved", **approved)
    runs.reused("approved-again", "approved", **approved)
    runs.real("reviewed")
    runs.real("another", **approved | {"source_sha": site.repo.commit_aside({"docs/c.md": "c"})})
