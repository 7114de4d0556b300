"""Carries out the steps that `fallback` decides, and cancels the jobs that lose the claim."""

import itertools
import math
import secrets
from collections.abc import Awaitable, Callable, Sequence

import trio

from slurmgate.backends.attempt import Attempt
from slurmgate.backends.base import CannotStartError
from slurmgate.backends.slurm import fallback, ledger, sbatch
from slurmgate.backends.slurm.ownership import Owner, Tag
from slurmgate.backends.slurm.programs import NotInstalledError, Programs
from slurmgate.model.errors import ConnectionLostError, InputError
from slurmgate.model.events import Notice, Submitted
from slurmgate.model.observations import Stage
from slurmgate.model.text import printable


class Submitter:
    def __init__(
        self,
        attempt: Attempt,
        programs: Programs,
        owner: Owner,
        cancel: Callable[[Sequence[str]], Awaitable[None]],
    ) -> None:
        self._attempt, self._programs, self._owner, self._cancel = attempt, programs, owner, cancel
        self._widened: frozenset[int] = frozenset()
        self._unwidenable: frozenset[int] = frozenset()
        self._last_widened = -math.inf
        self._rejection: tuple[str, str] | None = None  # where and why, if not yet told
        self._told: set[tuple[str, str]] = set()

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        attempt, reported = self._attempt, False
        while not attempt.snapshot.claimed and not attempt.snapshot.stop:
            if ledger.read(attempt.snapshot) and not attempt.jobs_are_fresh:
                await attempt.changed()
                continue
            step = fallback.decide(self._situation())
            self._tell_rejection(step.stop.detail if isinstance(step, fallback.GiveUp) else "")
            if isinstance(step, fallback.Wait) and step.settled and not reported:
                reported = True
                task_status.started()
            await self._take(step)
        self._tell_rejection()
        if not reported:
            task_status.started()
        await self._cancel_losers()

    def _tell_rejection(self, verdict: str = "") -> None:
        """Warn of the last rejection, unless the verdict is about to quote it."""
        rejection, self._rejection = self._rejection, None
        if rejection and rejection[1] not in verdict and rejection not in self._told:
            self._told.add(rejection)
            message = "Slurm rejected the job for {}: {}.".format(*rejection)
            self._attempt.notify(Notice(message, warning=True))

    def _situation(self) -> fallback.Situation:
        attempt = self._attempt
        submissions = ledger.read(attempt.snapshot)
        since_widened = trio.current_time() - self._last_widened
        return fallback.Situation(
            placements=attempt.plan.resources.placements,
            submissions=submissions,
            jobs=attempt.jobs,
            fallback_after=0 if attempt.options.detach else attempt.plan.resources.fallback_after,
            since_last_move=min([since_widened, *(made.age for made in submissions)]),
            widened=self._widened,
            unwidenable=self._unwidenable,
            avoid_nodes=bool(attempt.options.avoided_nodes),
        )

    async def _take(self, step: fallback.Step) -> None:
        if isinstance(step, fallback.Wait):
            self._attempt.rest()
        else:
            self._attempt.at_rest = False
        match step:
            case fallback.Submit():
                await self._submit(step)
            case fallback.Widen():
                await self._widen(step)
            case fallback.GiveUp():
                raise CannotStartError(step.stop)
            case fallback.Wait(seconds=None):
                await self._attempt.changed()
            case fallback.Wait(seconds=float() | int() as seconds):
                self._attempt.see_refusal(step.limit)
                with trio.move_on_after(seconds + 0.01) as timer:
                    await self._attempt.changed()
                if timer.cancelled_caught:
                    self._attempt.expect_news()
                await self._attempt.look()  # ages are told by the far side's clock

    async def _submit(self, step: fallback.Submit) -> None:
        attempt, folder = self._attempt, self._attempt.folder
        number = len(ledger.read(attempt.snapshot))
        intent = ledger.intent(
            step.placement, attempt.snapshot.now, step.avoid_nodes, secrets.token_hex(4)
        )
        mine = await folder.note(ledger.intent_note(number), intent) == intent
        # finalize writes its stop and then reads the intents, and here it is the other way round.
        # So either this sees the stop, or finalize knows to wait for the job.
        snapshot = await attempt.look()
        if not mine:
            return
        if snapshot.claimed or snapshot.stop:
            await folder.note(ledger.answer_note(number), f"{ledger.REJECTED} it was not sent")
            return
        try:
            answer = await self._call_sbatch(step, number)
        except NotInstalledError as error:
            await folder.note(ledger.answer_note(number), f"{ledger.REJECTED} there is no sbatch")
            raise CannotStartError.because(str(error)) from None
        await folder.note(ledger.answer_note(number), answer)
        await attempt.look()
        kind, _, words = answer.partition(" ")
        if kind == ledger.REJECTED and sbatch.is_bad_option(words):
            raise InputError(
                f"sbatch does not take an option: {words}. Correct it in the suite's sbatch_args "
                "or #SBATCH lines, or in --sbatch-arg."
            )

    async def _call_sbatch(self, step: fallback.Submit, number: int) -> str:
        attempt, run = self._attempt, self._attempt.folder.run
        placement = attempt.plan.resources.placements[step.placement]
        argv = sbatch.command(
            attempt.plan,
            placement,
            folder=attempt.folder.path,
            comment=self._owner.comment(
                run.key, Tag(run.record.nonce, attempt.folder.number, number)
            ),
            queue_seconds=attempt.queue_deadline - trio.current_time(),
            avoided_nodes=attempt.options.avoided_nodes if step.avoid_nodes else (),
        )
        answer = None if step.time_min else await self._ask_sbatch(argv)
        refused = isinstance(answer, sbatch.Rejected) and sbatch.is_about_time_limit(answer.words)
        if answer is None or refused:
            answer = await self._ask_sbatch(sbatch.with_time_min(argv))
        if isinstance(answer, sbatch.Accepted):
            attempt.notify(Submitted(answer.job_id or "?", placement.partition))
            return f"{ledger.ACCEPTED} {answer.job_id or ''}".strip()
        words = printable(answer.words, 220).rstrip(".")
        if isinstance(answer, sbatch.Unclear):
            attempt.notify(
                Notice(f"sbatch gave no clear answer ({words}). Looking for the job.", warning=True)
            )
            return f"{ledger.UNCLEAR} {words}"
        self._rejection = (placement.partition or "the default partition", words)
        return f"{ledger.REJECTED} {words}"

    async def _ask_sbatch(self, argv: Sequence[str]) -> sbatch.Answer:
        folder = self._attempt.folder
        python = (await folder.agent.connection.hello()).python
        try:
            arguments = (folder.path, folder.run.record.nonce, python)
            return sbatch.read_answer(await self._programs.run(*argv, *arguments, repeat=False))
        except ConnectionLostError as error:
            return sbatch.Unclear(str(error))

    async def _widen(self, step: fallback.Widen) -> None:
        """Add a partition to a queued job. scontrol can fail and still do it, so squeue decides."""
        attempt, token = self._attempt, step.job.token
        target = step.partitions.rpartition(",")[2]
        for tries in itertools.count(1):
            answer = await self._programs.run(
                "scontrol", "update", f"JobId={token}", f"Partition={step.partitions}"
            )
            is_last = tries >= fallback.widening_tries(answer.words)
            if fallback.is_refused_at_random(answer.words) and not is_last:
                await trio.sleep(0.1)  # too common to spend a query on each
                continue
            attempt.expect_news()
            jobs = [job for job in await attempt.fresh_jobs() if job.token == token]
            if any(target in (job.partition or "").split(",") for job in jobs):
                attempt.notify(
                    Notice(f"Falling back: job {token} may now run in {step.partitions}.")
                )
                self._widened |= {step.placement}
                self._last_widened = trio.current_time()
                return
            if any(job.stage is not Stage.WAITING for job in jobs):
                return
            if is_last:
                break
        self._unwidenable |= {step.placement}

    async def _cancel_losers(self) -> None:
        """Cancel the other jobs once one holds the claim. Until then, any of them might win it."""
        attempt = self._attempt
        while attempt.snapshot.winner:
            jobs = attempt.jobs
            losers = {
                j.token for j in jobs if j.token != attempt.snapshot.winner and not j.stage.ended
            }
            if losers:
                await self._cancel(sorted(losers))
            if jobs:
                attempt.rest()
            while attempt.jobs is jobs:
                await attempt.changed()
