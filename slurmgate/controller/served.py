"""The controller of `--served`: it asks `serve` to take a run's steps, and keeps the evidence.

The gate and the verdict are on the login node. This machine checks that the answer is about what
it asked for, and seals it as its own evidence.
"""

import functools
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

import attrs
import trio
from attrs import evolve

from slurmgate.config import lanes
from slurmgate.config.prepare import checked_key
from slurmgate.controller import arguments, inspection, records, trust, verdict
from slurmgate.controller.active_run import CANCEL_GRACE
from slurmgate.controller.context import Context
from slurmgate.controller.controller import Controller, Ready, Run, _accept
from slurmgate.controller.recorder import Recorder
from slurmgate.controller.served_answer import Answer
from slurmgate.evidence.folder import OutputFolder
from slurmgate.model import codec, events, serving
from slurmgate.model.clusters import CONNECTION_FIELDS, PRIVATE, Machine
from slurmgate.model.errors import InfrastructureError, InputError, SlurmgateError
from slurmgate.model.events import Notice, Notify, Phase
from slurmgate.model.observations import Cause, Stop
from slurmgate.model.request import PathLike, Request
from slurmgate.model.result import Check, Outcome, Result, Status
from slurmgate.model.serving import Question
from slurmgate.model.settings import checked, flag, integer
from slurmgate.model.text import printable
from slurmgate.model.units import Duration, parse_duration, parse_wait
from slurmgate.source.names import check_sha
from slurmgate.source.refs import head_of
from slurmgate.source.repository import find_repository
from slurmgate.workspace.served_link import Link

# All else is settled by the trusted branch's slurmgate.toml.
_HONOURED = (
    *("run_key", "suite", "source_sha", "pull_request", "detach"),
    *("output", "signing_key", "controller_dir", "source_dir"),
    "forge_token",  # it is there for other commands, and is not sent
)
_OTHER_CONTROLLER = 10.0


class ServedController(Controller):
    async def run(self, request: Request, *, on_event: Notify | None = None) -> Result:
        return await _run(self._context, request, _accept(request), arguments.listener(on_event))

    async def start(self, request: Request, *, on_event: Notify | None = None) -> Run:
        key, listener = _accept(request), arguments.listener(on_event)
        return await self._spawn(
            key, functools.partial(_run, self._context, request, key, listener)
        )

    async def resume(
        self,
        run_key: str,
        *,
        output: PathLike | None = None,
        controller_timeout: Duration | None = None,
        wait: Duration | None = None,
        signing_key: str | bytes | None = None,
        on_event: Notify | None = None,
    ) -> Result:
        if controller_timeout is not None:
            raise _cannot_honour("controller_timeout")
        seconds = None if wait is None else checked("wait", wait, parse_duration)
        return await _resume(self._context, run_key, output, signing_key, on_event, wait=seconds)

    async def attach(
        self,
        run_key: str,
        *,
        output: PathLike | None = None,
        signing_key: str | bytes | None = None,
        on_event: Notify | None = None,
    ) -> Run:
        work = functools.partial(_resume, self._context, run_key, output, signing_key, on_event)
        return await self._spawn(run_key, work)

    async def finalize(
        self,
        run_key: str,
        *,
        cancel_if_active: bool = False,
        deadline_seconds: float = 240,
        output: PathLike | None = None,
        signing_key: str | bytes | None = None,
        on_event: Notify | None = None,
    ) -> Result:
        arguments.switches(cancel_if_active=cancel_if_active)
        budget = checked("deadline_seconds", deadline_seconds, parse_wait)
        unusable = None
        try:
            served = _rejoin(self._context, run_key, output, signing_key, on_event)
        except InputError as error:
            if not cancel_if_active:
                raise
            unusable = error  # a bad output folder or signing key must not keep the job alive
            served = _rejoin(self._context, run_key, output, None, on_event, OutputFolder.scratch())
        await served.finalize(cancel_if_active, budget)
        if unusable:
            raise InputError(f"The run has ended, but no evidence was stored. {unusable}")
        return served.recorder.result

    async def status(self, run_key: str) -> Status:
        async with inspection.answered_soon():
            answer, _ = await self._ask(["status", f"--run-key={checked_key(run_key)}"])
        return evolve(answer.value(Status), run_key=run_key)

    async def logs(self, run_key: str, *, on_event: Notify, follow: bool = False) -> None:
        arguments.switches(follow=follow)
        words = ["logs", f"--run-key={checked_key(run_key)}", *["--follow"] * follow]
        listener, failures = arguments.listener(on_event), []

        def notify(event: events.Event) -> None:
            try:
                listener(event)
            except Exception as error:  # noqa: BLE001 (a broken pipe here is no lost connection)
                failures.append(error)
                reading.cancel()

        with trio.CancelScope() as reading:
            await self._ask(words, notify)
        if failures:
            raise failures[0]

    async def preflight(
        self, request: Request | None = None, *, submit: bool = False
    ) -> Sequence[Check]:
        if submit:
            raise _cannot_honour("submit")
        arguments.request(request := request or Request())
        _refuse_settings(self._context, request)
        answer, link = await self._ask(["preflight", *_words(Question(suites=_suites(request)))])
        pins = (f"{key.host} is pinned: {key.fingerprint}" for key in link.host_keys)
        checks = [evolve(c, exit_code=c.exit_code or 7) for c in answer.value(list[Check])]
        return [*(Check("host key", True, pin) for pin in pins), *checks]

    async def _ask(self, words: list[str], notify: Notify = events.ignore) -> tuple[Answer, Link]:
        link = Link(_machine(self._context), answer := Answer(notify))
        try:
            if failure := await link.ask(lambda: words):
                raise failure
        finally:
            with trio.CancelScope(shield=True):
                await link.close()
        return answer, link


async def _run(
    context: Context,
    request: Request,
    key: str,
    on_event: Notify,
    task_status: Ready = trio.TASK_STATUS_IGNORED,
) -> Result:
    # 1. Work out the question. Only names and SHAs travel.
    _refuse_settings(context, request)
    number = request.pull_request
    question = Question(
        suites=tuple(sorted(_suites(request))),
        source_sha=_commit(request),
        pull_request=None if number is None else checked("pull_request", number, integer(1, 2**31)),
    )
    digest = hashlib.sha256(codec.canonical(question)).hexdigest()

    # 2. Record the run on this machine, so that `finalize` can find it whatever happens next.
    record = context.new_record(
        key, context.cluster, request.controller_dir, request.output, digest
    )
    before = context.records.find(key, record.origin, context.cluster, Path(record.output))
    if before and (before.output, before.digest) == (record.output, digest):
        record = evolve(record, seal=before.seal)
    record = evolve(record, question=question)
    served = _ServedRun(context, record, Path(record.output), request.signing_key, on_event)
    recorder = served.recorder
    async with recorder.sealing():
        recorder.save_launch()
        task_status.started(recorder)
        recorder.announce()
        # 3. Sealed evidence stands, unless a retry may be left. Its run is not started again.
        earlier = recorder.earlier if recorder.is_sealed and recorder.holds_earlier_run else None
        if earlier and earlier.outcome is not Outcome.INFRASTRUCTURE:
            if question.source_sha is None:
                raise InputError(
                    "The output folder holds this key's run, and the pull request may have a new "
                    "head since. Give --source-sha, or another --run-key and --output."
                )
            await served.follow("resume", may_write=False)
        else:
            await served.follow("run", *["--detach"] * request.detach, may_write=True)
    return recorder.result_unless_refused()


async def _resume(
    context: Context,
    key: str,
    output: PathLike | None,
    signing_key: str | bytes | None,
    on_event: Notify | None,
    task_status: Ready = trio.TASK_STATUS_IGNORED,
    wait: float | None = None,
) -> Result:
    served = _rejoin(context, key, output, signing_key, on_event)
    async with served.recorder.sealing():
        task_status.started(served.recorder)
        served.recorder.announce()
        await served.follow("resume", may_write=not served.recorder.is_sealed, wait=wait)
    return served.recorder.result_unless_refused()


def _rejoin(
    context: Context,
    key: str,
    output: PathLike | None,
    signing_key: str | bytes | None,
    on_event: Notify | None,
    folder: OutputFolder | None = None,
) -> "_ServedRun":
    arguments.evidence(output, signing_key)
    _, record = context.recall(key, output)
    elsewhere = record and output is not None and record.output != os.path.abspath(output)
    if record is None or (elsewhere and record.state == records.KEY_IN_USE):
        record = context.new_record(key, context.cluster, ".", output, None)
    path = Path(record.output if output is None else os.path.abspath(output))
    return _ServedRun(context, record, path, signing_key, arguments.listener(on_event), folder)


class _ServedRun:
    """One command's dealings with one run behind `serve`."""

    def __init__(
        self,
        context: Context,
        record: records.LocalRecord,
        output: Path,
        signing_key: str | bytes | None,
        on_event: Notify,
        folder: OutputFolder | None = None,
    ) -> None:
        self._key, self._question = record.run_key, record.question
        self._answer = Answer(lambda event: self._notify(event), self._key, self._question)
        self._link = Link(_machine(context), self._answer)
        signer, backend = trust.parse_signing_key(signing_key), context.cluster.backend
        self.recorder = Recorder(context.records, record, backend, output, on_event, signer, folder)
        self._notify = self.recorder.notifier.notify

    async def follow(
        self, verb: str, *flags: str, may_write: bool, wait: float | None = None
    ) -> None:
        """Ask for `run` or `resume`. Without `wait`, a signal cancels the run."""
        began = trio.current_time()

        def request() -> list[str]:
            if wait is None:
                return self._request(verb, *flags)
            return self._request(verb, f"--wait={max(began + wait - trio.current_time(), 0):.1f}s")

        recorder = self.recorder
        may_exist = verb != "run" or recorder.holds_earlier_run
        writing = self._take_output(may_write)
        if not writing:
            self._notify(Notice("The output folder is sealed or in use, and is left as it is."))
        try:
            failure = await self._link.ask(request)
        except SlurmgateError:
            raise
        except BaseException:
            if wait is None:
                with trio.move_on_after(CANCEL_GRACE + 0.6, shield=True):
                    await self._cancel(may_exist)
            raise
        finally:
            with trio.CancelScope(shield=True):
                await self._link.close()
        has_result = self._keep_result()
        if not writing and isinstance(failure, InputError) and recorder.use_own_sealed_result():
            return  # the cluster no longer has the run
        if failure or not has_result:
            raise failure or InfrastructureError("serve gave no result. Run `slurmgate finalize`.")

    async def finalize(self, cancel: bool, budget: float) -> None:
        recorder, flags = self.recorder, ["--cancel-if-active"] * cancel
        async with recorder.sealing():
            recorder.announce()
            if recorder.record.state == records.KEY_IN_USE:
                raise recorder.give_up_key()
            failure: SlurmgateError | None = InfrastructureError(
                "Could not confirm the run's state. Time ran out; run `slurmgate finalize` again."
            )
            writing = self._take_output(may_write=not recorder.is_sealed)
            try:
                with trio.move_on_after(budget):
                    failure = await self._link.ask(lambda: self._request("finalize", *flags))
                    self._keep_result(cancel)
            finally:
                with trio.CancelScope(shield=True):
                    await self._link.close()
            if not writing:
                # A `run` that was just cancelled may still be sealing its own evidence.
                await recorder.wait_for_output(trio.current_time() + _OTHER_CONTROLLER * cancel)
                recorder.use_own_sealed_result()
            if failure:
                raise failure

    async def _cancel(self, may_exist: bool) -> None:
        """Cancel over the open connection or, if that fails, over a new one."""
        if not (may_exist or self._link.has_asked):
            self.recorder.set_verdict(verdict.never_began(Stop(Cause.CANCEL)))
            return
        self._notify(Phase("stop"))
        try:
            if await self._link.cancel() and self._keep_result() and self.recorder.result.complete:
                return
            failure = await self._link.ask(lambda: self._request("finalize", "--cancel-if-active"))
            self._keep_result(cancelling=True)
            if failure:
                raise failure
        except SlurmgateError as error:
            self._answer.warn(f"Could not confirm that the job ended. {error}")

    def _request(self, verb: str, *flags: str) -> list[str]:
        return [verb, f"--run-key={self._key}", *_words(self._question or Question()), *flags]

    def _take_output(self, may_write: bool) -> bool:
        writing = self.recorder.take_output(may_write)
        self._answer.output = self.recorder.output
        self._notify(Phase("connect"))
        return writing

    def _keep_result(self, cancelling: bool = False) -> bool:
        """Make the result of a whole answer this machine's. Returns False if it had none."""
        recorder, earlier = self.recorder, self.recorder.earlier
        if (result := self._answer.result()) is None:
            return False
        if recorder.signing_key and self._question is None:
            recorder.leave_unsigned()
            self._answer.warn("The evidence is not signed: this machine did not ask for the run.")
        recorder.set_served_result(evolve(result, host_keys=self._link.host_keys, seconds={}))
        # A key that `finalize` closed must not hide why its run never began.
        if earlier and not result.source and (earlier.jobs or earlier.outcome is Outcome.REFUSED):
            kept = verdict.without_attempt(self._key, earlier, True, False, cancelling)
            recorder.set_verdict(kept, result.complete)
        return True


def _machine(context: Context) -> Machine:
    cluster = context.cluster
    assert isinstance(cluster, Machine)
    for field in attrs.fields(type(cluster)):
        is_a_setting = field.name not in CONNECTION_FIELDS and field.metadata != PRIVATE
        if is_a_setting and getattr(cluster, field.name) is not None:
            raise _cannot_honour(field.name)
    return cluster


def _refuse_settings(context: Context, request: Request) -> None:
    _machine(context)
    for field in attrs.fields(Request):
        if field.name not in _HONOURED and getattr(request, field.name) != field.default:
            raise _cannot_honour(field.name)


def _cannot_honour(name: str) -> InputError:
    return InputError(
        f"--served cannot honour {'a command' if name == 'command' else flag(name)}: the key can "
        "only run a suite as the trusted branch's slurmgate.toml has it. Leave that out."
    )


def _suites(request: Request) -> tuple[str, ...]:
    names = lanes.named(request.suite)
    for name in names:
        if not re.fullmatch(serving.SUITE_NAME, name):
            raise InputError(
                printable(f"--served cannot ask for the suite {name[:100]!r}. ")
                + "Give it a name of letters, digits, ., - or _."
            )
    return names


def _commit(request: Request) -> str | None:
    """The commit to ask for: the one that is named, a pull request's, or the checkout's HEAD."""
    if request.source_sha is None and request.pull_request is not None:
        return None
    if request.source_sha is None:
        folder = Path(request.source_dir or request.controller_dir)
        return head_of(find_repository(folder, "With no checkout, give --source-sha."))
    check_sha(request.source_sha, "--source-sha")
    return request.source_sha


def _words(question: Question) -> list[str]:
    words = [f"--suite={name}" for name in question.suites]
    words += [f"--source-sha={question.source_sha}"] * bool(question.source_sha)
    return words + [f"--pull-request={question.pull_request}"] * bool(question.pull_request)
