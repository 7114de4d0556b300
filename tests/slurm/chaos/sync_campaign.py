"""Passes of `sync` under kills, overlaps and forge errors, while commits come and go."""

import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from slurmgate.lab import Lab
from tests.slurm.chaos import sync_audit
from tests.slurm.chaos.cluster import SLURM_CONF, Cluster
from tests.slurm.chaos.sync_audit import Commit
from tests.support.forges import gitea as gitea_lab
from tests.support.forges.relay import relaying
from tests.support.forked import Pause
from tests.support.syncing import Synced

MAX_ACTIVE = 4
# A commit with a file `forever` ends only if it is cancelled.
_WORKLOAD = """
run="$SLURMGATE_JOB_SOURCE_SHA {suite} $SLURMGATE_JOB_KEY $SLURM_JOB_ID"
echo "$run" >> {notes}/starts
if [ -s forever ]; then sleep 3000; fi
sleep "$(cat seconds)"
code=0; if [ -s fail ]; then code=1; fi
echo "$run $code" >> {notes}/exits
exit $code
"""
_STEPS = ("keep", "create_run", "publish_attempt", "intent", "sbatch", "answer", "store", "prune")
_FORGE_FAULTS = ("error 500", "error 403", "rate limit", "dropped request", "lost answer")


class Campaign:
    def __init__(self, synced, relay, seed):
        self.synced, self.site, self.project = synced, synced.site, synced.project
        self.random, self.relay = random.Random(seed), relay
        self.commits, self.pulls, self.doomed = {}, [], []
        self.passes, self.struck, self.found = 0, Counter(), []
        synced.through(relay)
        self.push()

    # What people do.

    def push(self):
        """Each push also changes the config. With some, a pull request gets a lane."""
        suite, lane_on = self._suite, self.random.choice([["push"], ["push", "pull_request"]])
        config = suite("unit", ["pull_request"]) + suite("gpu", lane_on, 'needs = ["unit"]')
        files = self._files()
        sha = self.synced.push(str(len(self.commits)), config, files)
        for commit in self.commits.values():
            commit.is_wanted &= commit.pull is not None
        self.commits[sha] = Commit(fails=bool(files["fail"]), asked=1, is_wanted=True)

    def propose(self):
        files = self._files(may_hang=True)
        pull = self.project.propose(files)
        self.pulls.append(pull)
        self._new_head(pull, files)

    def update(self, pull):
        self._withdraw(pull)
        self.project.update(pull, files := self._files(may_hang=True))
        self._new_head(pull, files)

    def close(self, pull):
        self._withdraw(pull)
        self.pulls.remove(pull)
        self.project.close(pull)

    def approve(self, pull):
        commit = self.commits[pull.head]
        commit.earlier_keys = sync_audit.keys_in(self.project.statuses(pull.head))
        commit.asked, commit.is_wanted = commit.asked + 1, True
        self.project.approve(pull)

    def _new_head(self, pull, files):
        self.commits[pull.head] = Commit(fails=bool(files["fail"]), pull=pull)
        if self.random.random() < 0.85:
            self.approve(pull)
        if files["forever"]:
            self.doomed.append(pull)

    def _withdraw(self, pull):
        self.commits[pull.head].is_wanted = False
        self.doomed = [each for each in self.doomed if each is not pull]

    def _files(self, may_hang=False):
        chance = self.random.random
        return {
            "name": str(len(self.commits)),
            "seconds": str(self.random.choice([0, 0, 2, 8])),
            "fail": "yes" * (chance() < 0.3),
            "forever": "yes" * (may_hang and chance() < 0.3),
        }

    def _suite(self, name, on, more=""):
        script = _WORKLOAD.format(suite=name, notes=self.synced.notes)
        return self.synced.suite(name, on, more, script)

    def change_something(self):
        if self.doomed and self.random.random() < 0.25:
            change, pull = self.random.choice([self.update, self.close]), self.doomed[0]
        else:
            on_a_pull = [self.update, self.close, self.approve] if self.pulls else []
            change = self.random.choice([self.push, self.propose, self.propose, *on_a_pull])
            pull = self.random.choice(self.pulls) if change in on_a_pull else None
            if self.random.random() < 0.45:
                return
        change(*[pull] if pull else [])
        self.struck[f"change: {change.__name__}"] += 1

    # What befalls a pass.

    def spawn(self, state=None, **options):
        self.passes += 1
        return self.synced.spawn("--max-active", MAX_ACTIVE, state=state, **options)

    def finish(self, *commands):
        for command in commands:
            code = command.process.wait(600)
            if "Traceback" in command.stderr or (code > 0 and code not in (2, 3, 7)):
                self.found.append((sync_audit.CRASH, f"exit {code}: {command.stderr[-3000:]}"))

    def paused(self):
        """A pass that has stopped at some exchange with the cluster, or None if it ended first."""
        step = self.random.choice([self.random.choice(_STEPS), self.random.randint(1, 30)])
        command = self.spawn(pause=Pause(self.random.choice(["before", "after"]), step))
        while not command.paused and not command.ended:
            time.sleep(0.05)
        return command if command.paused else self.finish(command)

    def kill_at_a_step(self):
        if command := self.paused():
            self.finish(command.go_on(self.random.choice([signal.SIGKILL] * 3 + [signal.SIGTERM])))
        return command

    def kill_at_a_request(self):
        """At a write to the forge, before or after the forge has it."""
        left, arrives = self.random.choice([1, 1, 2]), self.random.random() < 0.5

        def handle(request, forward):
            nonlocal left
            left -= request.command != "GET" and "/api/" in request.path
            if left:
                return forward()
            left = -1
            command.process.kill()
            return arrives and forward()

        command, self.relay.handle = self.spawn(), handle
        self.finish(command)
        return left < 0

    def overlap(self):
        states = (None, self.random.choice([None, self.site.folder / "another-machine"]))
        self.finish(*map(self.spawn, states))
        return True

    def overtake(self):
        """A pass stalls and loses its connection, and so its lock. Another runs, and it goes on."""
        if not (stalled := self.paused()):
            return False
        self.site.kill_agent_of(stalled.process.pid)
        self.change_something()
        self.finish(self.spawn(self.site.folder / "another-machine"))
        self.finish(stalled.go_on())
        return True

    def lose_the_folder_midway(self):
        if command := self.paused():
            shutil.rmtree(self.synced.state)
            self.finish(command.go_on())
        return command

    def lose_the_folder(self):
        shutil.rmtree(self.synced.state, ignore_errors=True)
        return self.undisturbed()

    def gc_first(self):
        self.finish(self.site.spawn("gc", *self.site.connection, "--older-than", "0s"))
        return self.undisturbed()

    def forge_errors(self):
        chance, hits = random.Random(self.random.random()), []
        fault, share = chance.choice(_FORGE_FAULTS), chance.choice([0.2, 0.4, 1])

        def handle(request, forward):
            if chance.random() >= share:
                return forward()
            hits.append(fault)
            if fault == "lost answer":
                forward()
            if fault == "rate limit":
                return 429, [("Retry-After", chance.choice(["1", "600"]))], b"{}"
            return (int(fault[-3:]), [], b"{}") if fault.startswith("error") else None

        self.relay.handle = handle
        self.undisturbed()
        return hits

    def undisturbed(self):
        self.finish(self.spawn())
        return True

    def play(self, passes, deadline):
        blows = [self.kill_at_a_step] * 5 + [self.kill_at_a_request, self.forge_errors] * 3
        blows += [self.overlap, self.overtake, self.overtake, self.undisturbed]
        blows += [self.lose_the_folder, self.lose_the_folder_midway, self.gc_first]
        while self.passes < passes and time.monotonic() < deadline:
            self.change_something()
            blow = self.random.choice(blows)
            self.struck[f"pass: {blow.__name__.replace('_', ' ')}"] += bool(blow())
            self.relay.handle = lambda request, forward: forward()
            self.found += sync_audit.too_many(self.site.live_jobs(), MAX_ACTIVE)
            click.echo(f"\n{self.found[-1]}\n" if self.found else ".", nl=False, err=True)

    def settle(self):
        """Make plain passes until three in a row have found nothing to do."""
        while self.doomed:
            self.close(self.doomed[0])
        quiet = 0
        for _ in range(60):
            self.finish(command := self.spawn())
            quiet = 0 if command.text or self.site.live_jobs() else quiet + 1
            if quiet == 3:
                return
            time.sleep(1)
        click.echo(f"\nThe passes never came to rest. The last said:\n{command.text}")


def conduct(passes, minutes, seed):
    """Print the report, and return whether anything was found."""
    with (
        tempfile.TemporaryDirectory(prefix="slurmgate-chaos-") as folder,
        Lab.up(slurm_conf=SLURM_CONF) as lab,
        gitea_lab.running() as gitea,
        relaying(gitea.url) as relay,
        Cluster(lab, Path(folder)) as site,
    ):
        campaign = Campaign(Synced(site, gitea), relay, seed)
        campaign.play(passes, time.monotonic() + 60 * minutes)
        played = campaign.passes
        campaign.settle()
        found = campaign.found + sync_audit.violations(campaign.synced, campaign.commits)
        starts = len(campaign.synced.starts())
    for kind, seen in found:
        click.echo(f"\n{kind}: {seen}")
    counts = {kind: sum(kind == each for each, _ in found) for kind in sync_audit.KINDS}
    for title, rows in (
        ("Struck", sorted(campaign.struck.items())),
        ("Violations", counts.items()),
    ):
        click.echo(f"\n{title}\n" + "\n".join(f"{count:6}  {name}" for name, count in rows))
    click.echo(
        f"\n{played} passes with seed {seed}, and {campaign.passes - played} plain ones after "
        f"them, started {starts} workloads for {len(campaign.commits)} commits."
    )
    return bool(found)
