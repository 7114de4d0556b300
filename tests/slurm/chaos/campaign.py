"""Many trials on one lab, several at once, and the count of what they broke."""

import contextlib
import itertools
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from slurmgate.lab import Lab
from tests.slurm.chaos import audit, sync_campaign
from tests.slurm.chaos.cluster import SLURM_CONF, Cluster
from tests.slurm.chaos.faults import BLOWS, CONDITIONS
from tests.slurm.chaos.trial import Trial
from tests.support.nfs.disks import SHARED, in_guest
from tests.support.nfs.guest import Guest

NFS_DISKS = [SHARED / name for name in ("nfs3", "nfs4", "coarse")]


def conduct(site, numbers, seed, at_once, seconds):
    """Each trial that there was time to begin, with its violations."""
    deadline = time.monotonic() + seconds

    def play(number):
        if time.monotonic() > deadline:
            return None
        trial, found = Trial(site, seed, number), {}
        try:
            trial.play()
        except Exception:  # noqa: BLE001 (one run's trouble must not lose the others' results)
            found[audit.CRASH] = traceback.format_exc()
        audit.wait_for_quiet(trial)
        found = audit.violations(trial, site.history()) | found
        click.echo(f"\n{trial}: {found}\n" if found else ".", nl=False, err=True)
        return trial, found

    pool = ThreadPoolExecutor(at_once)
    with site.remembering():
        try:
            played = dict(filter(None, pool.map(play, numbers)))
        finally:
            pool.shutdown(cancel_futures=True)
    # Once more at the end, for a job that came late or a neighbour that a later run cancelled.
    history = site.history()
    return {trial: audit.violations(trial, history) | found for trial, found in played.items()}


def report(played):
    for trial, found in played.items():
        if found:
            click.echo(f"\n{trial}\n" + "".join(f"  {k}: {seen}\n" for k, seen in found.items()))
            for command in trial.commands:
                click.echo(f"--- exit {command.process.poll()}\n{command.stderr[-1500:]}")
    drawn = Counter(name for t in played for name in (t.faults.blow, *t.faults.conditions))
    struck = Counter(name for trial in played for name in trial.struck)
    click.echo("\n Drawn  Struck  Fault")
    for name in (*BLOWS, *CONDITIONS):
        click.echo(f"{drawn[name]:6}  {struck[name]:6}  {name}")
    outcomes = Counter(audit.outcomes(trial).get("out", "no evidence") for trial in played)
    broken = {kind: sum(kind in found for found in played.values()) for kind in audit.KINDS}
    for title, rows in (("Outcomes", outcomes.most_common()), ("Violations", broken.items())):
        click.echo(f"\n{title}\n" + "\n".join(f"{count:6}  {name}" for name, count in rows))


def repeat_in_guest():
    # The guest's kernel and its processes take turns at every system call, so they share a core.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    kept = os.environ.get("NFS_GUEST")
    with contextlib.nullcontext(Guest(kept)) if kept else Guest.up() as guest:
        return guest.run(
            ["python", "-m", "tests.slurm.chaos.campaign", *sys.argv[1:]], sys.stdout.buffer
        )


@click.command(context_settings={"show_default": True})
@click.option("--runs", type=click.IntRange(1, 5000), default=300, help="How many runs.")
@click.option("--minutes", type=click.FloatRange(0.1, 600), default=60, help="Then begin no more.")
@click.option("--at-once", type=click.IntRange(1, 64), help="Runs at a time: 24, or 2 on NFS.")
@click.option("--seed", type=int, default=1, help="Chooses the faults.")
@click.option("--only", type=int, multiple=True, metavar="RUN", help="Repeat this run of the seed.")
@click.option("--lanes", is_flag=True, help="Leave out the runs that are not lanes.")
@click.option("--nfs", is_flag=True, help="In the guest of scripts/nfs, on NFS 3 and 4.2.")
@click.option("--sync", is_flag=True, help="Make passes of sync against Gitea, and no other runs.")
@click.option("--passes", type=click.IntRange(1, 5000), default=200, help="How many, with --sync.")
def main(runs, minutes, at_once, seed, only, lanes, nfs, sync, passes):
    """Run real jobs under random faults, and count broken promises."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the lab is taken down
    if sync and (nfs or only or lanes or at_once):
        raise click.UsageError("--sync takes only --passes, --minutes and --seed.")
    if sync:
        sys.exit(sync_campaign.conduct(passes, minutes, seed))
    if nfs and not in_guest():
        sys.exit(repeat_in_guest())
    began, at_once = time.monotonic(), at_once or (2 if in_guest() else 24)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each command keeps two
    with (
        tempfile.TemporaryDirectory(prefix="slurmgate-chaos-") as folder,
        Lab.up(slurm_conf=SLURM_CONF) as lab,
    ):
        site = Cluster(lab, Path(folder), NFS_DISKS if nfs else ())
        wanted = (
            n for n in itertools.count(1) if not lanes or "lane" in Trial(site, seed, n).faults
        )
        numbers = sorted({*only}) or list(itertools.islice(wanted, runs))
        played = conduct(site, numbers, seed, at_once, 60 * minutes)
        report(played)
        starts = sum(len(trial.workload.starts) for trial in played)
        click.echo(
            f"\n{len(played)} runs with seed {seed} started {starts} workloads "
            f"in {time.monotonic() - began:.0f} s."
        )
    sys.exit(any(played.values()))


if __name__ == "__main__":
    main(prog_name="scripts/chaos")
