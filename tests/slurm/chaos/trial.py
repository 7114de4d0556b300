"""Plays one run under its faults, and notes which of them really struck."""

import contextlib
import random
import secrets
import signal
import time
from pathlib import Path

from tests.slurm.chaos.cluster import MOST_SHARDS, command_lines
from tests.slurm.chaos.faults import ENDING, OUTAGE, SBATCH_FAULTS, Faults
from tests.slurm.chaos.workload import PURGEABLE, Workload
from tests.support.forked import Pause, process_state
from tests.support.nfs.disks import in_guest
from tests.support.relay import Relay, relayed_config
from tests.support.site import ENDED

_PARTITIONS = {"preemption": "spot", "preemption with grace": "spot-grace"}
_POLL = 0.5 if in_guest() else 0.1  # a look costs the guest's one CPU dearly


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(_POLL)
    return value


class Trial:
    def __init__(self, site, seed, number, faults=None):
        self.site, self.number = site, number
        self.key = f"c-{number}"  # so c-1 is a prefix of c-10 and c-100
        self._dice = dice = random.Random(f"{seed}/{number}")
        self.faults = faults = faults or Faults.draw(dice)
        self.run_key = f"{self.key}.main" if "lane" in faults else self.key  # the workload's
        self.commit = dice.choice(site.commits)
        self.disk = site.disks[number % len(site.disks)]
        # gc is told to keep nothing, which would let other runs' keys be used again.
        self.root = self.disk / (site.root.name + f"-{self.key}" * ("gc" in faults))
        self.folder = site.folder / self.key
        self.workload = Workload(site, self.key, 3 * ("failing workload" in faults), faults.how)
        self.other_request = Workload(site, f"{self.key}-other")
        self.token = secrets.token_hex(16)
        self.token_was_in_arguments = False
        self.neighbours = []  # ids of jobs that look like this run's
        self.judges = []  # commands whose exit code is a verdict
        self.commands = []
        self._struck = set()
        self._requests = {}  # a file that a shim uses up, and its fault
        self._option = Path(f"{site.root}.sbatch.{self.run_key}.option")
        self._forgotten = Path(f"{site.root}.squeue/forget.{self.key}")
        self._relay = self._seat = self._gc = None

    def __str__(self):
        return f"run {self.number} in {self.disk}: {self.faults}"

    def jobs(self):
        named = (job for job in self.site.history() if job.name == f"slurmgate-{self.run_key}")
        return [job for job in named if job.id not in self.neighbours]

    @property
    def struck(self):
        starts, exits = self.workload.starts, self.workload.exits
        seen = {
            "shards": len({start.shard for start in starts}) > 1,
            "retries": any(not start.attempt.endswith("-1") for start in starts),
            "fallback": starts,
            "lane": starts or self.workload.failed_builds,
            "failing need": self.workload.failed_builds,
            "secret": self.token in self.workload.tokens,
            "srun step": self.workload.held,
            "failing workload": "3" in exits.values(),
            "neighbours": self.neighbours,
            "gc": self._gc and self._gc.process.poll() == 0,
        }
        return self._struck | {name for name in self.faults.conditions if seen.get(name)}

    def play(self):
        """Returns when no controller of the run is left."""
        faults = self.faults
        self.folder.mkdir()
        with contextlib.ExitStack() as stack:
            self._prepare(stack)
            stack.callback(lambda: [command.kill() for command in self.commands])
            meets_retry = faults.is_retried and "plain finalize" in faults
            retry_is_staged = Pause("after", "materialize", skip=3 if "lane" in faults else 1)
            first = self._run(pause=retry_is_staged if meets_retry else faults.pause)
            twins = []
            if "twin" in faults:
                twins.append(self._run(self._dice.choice(["out", "twin"])))
                self._struck.add("twin")
            self._await_moment(first)
            self._look_alongside(first, meets_retry)
            if self._strike(first, twins):
                self._struck.add(faults.blow)
            # Where the blow should end the run, nothing else may: that would hide an orphan.
            if faults.blow not in ENDING or faults.blow == "scancel":
                self.workload.release()
            if meets_retry and until(lambda: first.paused or first.ended) and first.paused:
                self._finalize_plainly(first).process.wait()
            for command in self.commands:
                until(lambda command=command: command.go_on().ended, 240)
                command.process.wait(0)

    def _prepare(self, stack):
        site, faults = self.site, self.faults
        stack.callback(self._withdraw_requests)
        if faults.blow in ("reset", "stall"):
            self._relay = stack.enter_context(Relay(site.lab.jump_port))
        elif faults.blow in _PARTITIONS:
            self._seat = site.seats.get()
            stack.callback(site.seats.put, self._seat)
            self._option.write_text(f"--gres={self._seat}:1\n")
        elif faults.blow == "purged file":
            self._option.write_text("--hold\n")
        for name in faults.conditions.intersection(SBATCH_FAULTS):
            self._requests[Path(f"{site.root}.sbatch.{self.run_key}.{name.replace(' ', '-')}")] = (
                name
            )
        for index in range(2 * ("failed queries" in faults)):
            self._requests[Path(f"{site.root}.squeue/fail.{self.key}.{index}")] = "failed queries"
        for request in self._requests:
            request.touch()
        if "neighbours" in faults:
            lab, held = site.lab, ("--parsable", "--hold", "--wrap=true")
            for key in (self.run_key, f"{self.key}x"):
                comment = f"--comment=slurmgate:{key}:{'0' * 16}:{'0' * 16}:1:0"  # another root's
                done = lab.run(lab.program("sbatch"), *held, f"-Jslurmgate-{key}", comment)
                self.neighbours.append(done.stdout.strip())

    def _withdraw_requests(self):
        self._struck |= {name for request, name in self._requests.items() if not request.exists()}
        if Path(f"{self.site.root}.sacct.{self.key}").exists():
            self._struck.add(OUTAGE)
        for request in (*self._requests, self._option, self._forgotten):
            request.unlink(missing_ok=True)

    def _await_moment(self, first):
        if self.faults.blow == "purged file":
            until(lambda: first.ended or self.jobs())
            return

        def is_stopped():
            return first.paused or first.ended

        def is_running():
            attached = "detach" not in self.faults or "held" in first.text
            return attached and len(self.workload.held) >= self.faults.shards

        until(lambda: is_stopped() or is_running())
        if "secret" in self.faults:
            token = self.token.encode()
            self.token_was_in_arguments = any(token in line for _, line in command_lines())
        if self.faults.pause and not until(is_stopped, 1):
            self.workload.release()  # the step comes later, if at all
            until(is_stopped)

    def _look_alongside(self, first, meets_retry):
        if "gc" in self.faults:
            # A run that has ended may be removed, and its key may then start another.
            eager = not self.workload.released and not first.ended
            self._gc = self._spawn("gc", "--older-than", "0s" if eager else "1h", output=None)
            if eager:
                self._gc.process.wait()
        if "plain finalize" in self.faults and not meets_retry:
            self._finalize_plainly(first)

    def _finalize_plainly(self, first):
        if not first.ended:
            self._struck.add("plain finalize")
        return self._spawn("finalize", output="plain")

    def _strike(self, first, twins):
        """Whether the blow met what it was aimed at."""
        blow, attached = self.faults.blow, not first.ended
        match blow:
            case "kill, run again":
                first.kill()
                self._run()
            case "kill, resume":
                first.kill()
                self.workload.release()
                self.judges.append(resumed := self._spawn("resume"))
                if resumed.process.wait() in (2, 7):  # it was killed before it had staged
                    self._run()
            case "kill, finalize":
                first.kill()
                self._spawn("finalize", "--cancel-if-active")
            case "kill, lease":
                for controller in (first, *twins):
                    controller.kill()
            case "SIGINT" | "SIGTERM":
                for controller in (first, *twins):
                    controller.go_on(signal.Signals[blow])
            case "reset" | "stall":
                getattr(self._relay, blow)()
            case "killed agent":
                return self.site.kill_agent_of(first.process.pid)
            case "racing finalize":
                self._spawn("finalize", "--cancel-if-active", output="finalize")
            case "other request":
                until(lambda: first.go_on().ended or self.workload.starts)
                command = self.other_request.release().command
                self._spawn("run", "--", *command, output="other").process.wait()
                self._spawn("finalize", "--cancel-if-active", output="other").process.wait()
            case _:
                return self._strike_job()
        return attached

    def _strike_job(self):
        blow, live = self.faults.blow, [job for job in self.jobs() if job.state not in ENDED]
        if blow == "none" or not live:
            return blow == "none"
        if blow == "scancel":
            return self._administer("scancel", *(job.id for job in live))
        if blow == "purged file":
            attempt = self.root / "runs" / self.run_key / "attempt-1"
            packed = attempt.glob("sources/*")  # shards build their trees from these
            next(packed, attempt / "work" / PURGEABLE).unlink()
            self._option.unlink()
            self._administer("scontrol", "release", ",".join(job.array for job in self.jobs()))
            return True
        if blow == OUTAGE:
            self._forgotten.write_text("|".join({job.array for job in live}) + "\n")
            return False  # it strikes when sacct is asked
        return self._take_job_away()

    def _take_job_away(self):
        if not (held := self.workload.held):
            return False
        if self.faults.blow == "requeue":
            job = self._dice.choice(sorted(held))
            self._administer("scontrol", "update", f"JobId={job}", "Requeue=1")
            self._administer("scontrol", "requeue", job)
        else:
            seats = f"--gres={self._seat}:{MOST_SHARDS - len(held) + 1}"  # one more than are free
            urgent = ("--partition=urgent", seats, "--output=/dev/null", "--wrap=true")
            self.site.lab.run(self.site.lab.program("sbatch"), *urgent)
        return until(lambda: not all(map(process_state, held.values())))

    def _administer(self, *words):
        return self.site.lab.run(*words, admin=True, check=False).returncode == 0

    def _run(self, output="out", pause=None):
        """Start a controller that waits for the verdict."""
        faults = self.faults
        partition = _PARTITIONS.get(faults.blow, "compute-0")
        flags = ["--source-sha", self.commit.sha, "--shards", faults.shards]
        if faults.preferred:
            flags += ["--preferred-partition", faults.preferred, "--fallback-partition", partition]
        else:
            flags += ["--partition", partition]
        flags += ["--retries", int("retries" in faults)]
        flags += ["--secret", "TOKEN"] * ("secret" in faults)
        command = ("--", *self.workload.command)
        if "lane" in faults:
            variables = self.workload.variables | {"NEED_CODE": 3 * ("failing need" in faults)}
            command = ("--suite=main", "--suite=other")
            command += tuple(f"--env={name}={value}" for name, value in variables.items())
        if "detach" in faults:
            if self._spawn("run", *flags, "--detach", *command, output=output).process.wait() == 0:
                self._struck.add("detach")
            judge = self._spawn("resume", output=output, pause=pause)
        else:
            flags += ["--lease", "8s" if faults.blow == "kill, lease" else "1h"]
            judge = self._spawn("run", *flags, *command, output=output, pause=pause)
        self.judges.append(judge)
        return judge

    def _spawn(self, verb, *words, output="out", pause=None):
        lab = self.site.lab
        config, host = lab.ssh_config, "ci-slurm-direct"  # one handshake in place of two
        if self._relay:
            config = relayed_config(lab, self._relay, self.folder / str(len(self.commands)))
            host = lab.ssh_host
        flags = ["--ssh-config", config, "--ssh-host", host, "--expected-uid", lab.uid]
        flags += ["--remote-root", self.root]
        if output:
            flags += ["--run-key", self.key, "--output", self.folder / output]
        env = {"TOKEN": self.token} if verb == "run" and "secret" in self.faults else {}
        home = f"{self.key}/home"
        self.commands.append(self.site.spawn(verb, *flags, *words, home=home, env=env, pause=pause))
        return self.commands[-1]
