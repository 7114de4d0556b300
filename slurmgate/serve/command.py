"""All that a key behind `slurmgate serve` may do. Read this file before you approve such a key.

sshd starts `serve` in place of whatever the client asked for. The client's request is a few words,
which never reach a shell. They can name a run, a suite, a commit and a pull request, and nothing
else. What a suite runs, and with which resources, is written in slurmgate.toml on the trusted
branch, which is fetched here from the one repository that the key's line names.

The process ends with its connection, and leaves no other behind. `ledger.py` keeps this client's
files, and `replies.py` sends the answer. Neither decides what may run.
"""

import os
import pwd
import re
from collections.abc import Mapping, Sequence

from attrs import evolve, frozen

from slurmgate.config.prepare import new_key
from slurmgate.config.project import Project
from slurmgate.controller.pull_requests import with_approval
from slurmgate.controller.records import settings_of
from slurmgate.forge import TOKEN_VARIABLE
from slurmgate.mirror import Mirror
from slurmgate.model import serving
from slurmgate.model.approval import Approval, ApprovedRequest
from slurmgate.model.clusters import Cluster, Slurm
from slurmgate.model.errors import (
    InfrastructureError,
    InputError,
    KeyInUseError,
    RefusedError,
    SlurmgateError,
)
from slurmgate.model.request import Invocation, Request
from slurmgate.model.result import Outcome, Status
from slurmgate.model.serving import Question
from slurmgate.model.text import printable
from slurmgate.serve.ledger import Entry, Ledger
from slurmgate.serve.replies import Reply, open_reply
from slurmgate.unattended import read_variables

# Each request, and the flags that it may have.
_QUESTION = ("--suite", "--source-sha", "--pull-request")
REQUESTS = {
    "run": ("--run-key", *_QUESTION, "--detach", "--json"),
    "resume": ("--run-key", *_QUESTION, "--wait", "--json"),
    "status": ("--run-key", "--json"),
    "logs": ("--run-key", "--follow"),
    "finalize": ("--run-key", *_QUESTION, "--cancel-if-active", "--json"),
    "evidence": ("--run-key",),
    "preflight": ("--suite", "--json"),
}
# Any request may have these. They give the form of the answer, and where a reconnect goes on.
OF_THE_ANSWER = ("--wire", "--seen", "--received")
# The value of each flag that has one.
VALUES = {
    "--run-key": r"[A-Za-z0-9][A-Za-z0-9_-]{0,95}",
    "--suite": serving.SUITE_NAME,
    "--source-sha": r"[0-9a-f]{40}|[0-9a-f]{64}",
    "--pull-request": r"[1-9][0-9]{0,8}",
    "--wait": r"0|([0-9]{1,9}(\.[0-9]{1,9})?[dhms]){1,4}",
    "--wire": serving.WIRE,
    "--seen": r"[0-9a-f]{12}:[0-9]{1,12}(,[0-9a-f]{12}:[0-9]{1,12})*",
    "--received": r"[0-9]{1,15}",
}

_IDLE = ("absent", "ended")

Flags = Mapping[str, Sequence[str]]


@frozen(kw_only=True)
class Grant:
    """The flags of the key's line in authorized_keys."""

    repository: str
    api_url: str | None
    branch: str
    client: str
    suites: tuple[str, ...]  # empty allows all
    state: str | None
    max_active: int


def serve(grant: Grant) -> int:
    """Answer one request, and return the exit code."""
    text, peer = os.environ.get("SSH_ORIGINAL_COMMAND", ""), os.environ.get("SSH_CONNECTION", "")

    # 1. Forget the environment, since sshd may have let the client add to it.
    account = pwd.getpwuid(os.geteuid())
    os.environ.clear()
    os.environ.update(HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name)
    os.environ.update(SHELL=account.pw_shell, PATH="/usr/local/bin:/usr/bin:/bin")
    ledger = Ledger(grant.state, grant.repository, grant.client)

    # 2. Log the request, and refuse it unless every word is on the lists above.
    is_logged = ledger.log(peer=peer, request=text)
    try:
        verb, flags = parse(text)
    except InputError as error:
        ledger.log(exit_code=error.exit_code, error=str(error))
        raise

    # 3. Give the run a name on the cluster that no other client's key can lead to.
    (key,) = flags.get("--run-key") or [new_key()]
    with open_reply(flags, key, ledger) as reply:
        if not is_logged and "--cancel-if-active" not in flags:  # a full disk must not keep a job
            raise InfrastructureError("serve cannot write its request log. Check its --state.")

        # 4. Take the account's own variables from its file, and carry the request out.
        os.environ.update(read_variables(ledger.state, "serve"))
        mirror = Mirror(
            grant.repository, grant.branch, ledger.state, os.environ.get(TOKEN_VARIABLE)
        )
        _carry_out(verb, flags, _Client(grant, mirror, ledger, reply), key)
    return reply.exit_code


def parse(text: str) -> tuple[str, Flags]:
    """Split a request into its first word and its flags. There is no quoting, and no expansion."""
    if len(text) > serving.MAX_REQUEST:
        raise _refusal(f"The request is over {serving.MAX_REQUEST} characters.")
    words = re.findall(r"[^ \t\r\n]+", text)
    verb, *rest = (words[1:] if words[:1] == ["slurmgate"] else words) or [""]
    if verb not in REQUESTS:
        raise _refusal(
            f"{serving.NEEDS_SERVED}, which gives no shell. Add --served to slurmgate's command, "
            f"or ask ssh for one of: {', '.join(REQUESTS)}."
        )
    flags: dict[str, list[str]] = {}
    while rest:
        flag, equals, value = rest.pop(0).partition("=")
        if flag not in (*REQUESTS[verb], *OF_THE_ANSWER):
            raise _refusal(f"{verb} takes only {', '.join(REQUESTS[verb])}; not {flag[:60]!r}.")
        if flag in VALUES and not equals and rest:
            value = rest.pop(0)
        if not (re.fullmatch(VALUES[flag], value) if flag in VALUES else not equals):
            raise _refusal(f"{flag} cannot be {value[:100]!r}. It must match {VALUES.get(flag)}.")
        if flag in flags and (flag != "--suite" or verb == "preflight"):
            raise _refusal(f"{flag} is given more than once.")
        flags.setdefault(flag, []).append(value)
    if "--run-key" not in flags and verb not in ("run", "preflight"):
        raise _refusal(f"{verb} needs --run-key.")
    return verb, flags


def _refusal(message: str) -> InputError:
    return InputError(printable(message))


def _carry_out(verb: str, flags: Flags, client: "_Client", key: str) -> None:
    reply, run_key = client.reply, client.ledger.key_on_cluster(key)
    question = Question(
        suites=tuple(dict.fromkeys(flags.get("--suite", ()))),
        source_sha=next(iter(flags.get("--source-sha", ())), None),
        pull_request=next(map(int, flags.get("--pull-request", ())), None),
    )
    if verb == "preflight":
        tip = client.mirror.fetch()
        suites = client.allowed(question.suites, tip) if question.suites else (None,)
        request = client.mirror.request(tip, suite=suites[0])
        reply.checks(reply.ask(Slurm(), lambda c: c.preflight(request)))
    elif verb == "run":
        entry = client.enter(key, question, is_reconnect="--received" in flags)
        request = client.request(entry.tip, entry.question)
        request = evolve(request, run_key=run_key, detach="--detach" in flags)
        if entry.approval:
            request = ApprovedRequest.of(request, entry.approval)
        reply.run(entry.cluster, request)
    else:
        cluster = client.cluster_of(key, question)
        if verb == "status":
            reply.status(reply.ask(cluster, lambda c: c.status(run_key)))
        elif verb == "logs":
            follow = "--follow" in flags
            reply.ask(cluster, lambda c: c.logs(run_key, on_event=reply.event, follow=follow))
        elif verb == "resume":
            client.rejoin(key)
            reply.resume(cluster, wait=next(iter(flags.get("--wait", ())), None))
        elif verb == "finalize":
            reply.finalize(cluster, cancel="--cancel-if-active" in flags)
        else:
            reply.evidence(cluster)


@frozen
class _Client:
    """The limits on one client."""

    grant: Grant
    mirror: Mirror
    ledger: Ledger
    reply: Reply

    def enter(self, key: str, question: Question, is_reconnect: bool) -> Entry:
        """Find or make the entry that says what a key runs, and take one of the client's places."""
        known = self.ledger.read(key)
        status = self._status(key, known) if known else Status(run_key=key, state="absent")
        if known and status.state != "absent" and not question.fits(known.question):
            raise KeyInUseError.of(key)
        # A run that has begun keeps its config, though the branch moves on. No other may.
        has_begun = bool(status.jobs) or status.state not in _IDLE
        entry = known if known and has_begun else self._new_entry(question)
        if has_begun and not question.source_sha and not is_reconnect:
            # It asks for the present tip or head, which an older commit's verdict does not answer.
            question = self._new_entry(question).question
        with self.ledger.lock():
            if self.ledger.is_attended(key):  # of two requests at once, the first stands
                entry = self.ledger.read(key) or entry
            if not question.fits(entry.question):
                raise KeyInUseError.of(key)
            self._take_place(key, entry, status)
        return entry

    def rejoin(self, key: str) -> None:
        """`resume` may submit a retry or a lane's next suite, so it is held to the same limits."""
        if (entry := self.ledger.read(key)) and _may_go_on(status := self._status(key, entry)):
            with self.ledger.lock():
                self._take_place(key, entry, status)

    def _take_place(self, key: str, entry: Entry, status: Status) -> None:
        self.allowed(entry.question.suites, entry.tip)
        if _may_go_on(status):
            self._require_place(key)
        self.ledger.write(key, entry)

    def allowed(self, suites: Sequence[str], tip: str) -> tuple[str, ...]:
        """Return the named suites, or the config's only one, if the key's line allows them."""
        names = tuple(suites or self.mirror.config(tip).suites)
        if not suites and len(names) != 1:
            raise InputError("Name a suite of slurmgate.toml with --suite.")
        for name in names:
            if self.grant.suites and name not in self.grant.suites:
                only = ", ".join(self.grant.suites)
                raise RefusedError(printable(f"This key may not run {name}, but only: {only}."))
        return names

    def cluster_of(self, key: str, question: Question) -> Cluster:
        """Return the settings that a run was started with, or else those of the trusted branch."""
        if entry := self.ledger.read(key):
            if not question.fits(entry.question):
                raise KeyInUseError.of(key)
            return entry.cluster
        return self._site(self.mirror.tip(self.grant.branch) or self.mirror.fetch())

    def request(self, tip: str, question: Question) -> Request:
        """These are all the fields that a client's words reach. The gate checks the commit."""
        return self.mirror.request(
            tip, question.source_sha, suite=question.suites, pull_request=question.pull_request
        )

    def _new_entry(self, question: Question) -> Entry:
        tip = self.mirror.fetch()
        question = evolve(question, suites=self.allowed(question.suites, tip))
        approval = self._approval(tip, question) if question.pull_request else None
        sha = approval.sha if approval else question.source_sha or tip
        return Entry(
            question=evolve(question, source_sha=sha),
            tip=tip,
            settings=settings_of(self._site(tip)),
            approval=approval,
        )

    def _approval(self, tip: str, question: Question) -> Approval:
        """Ask the forge, and fetch the pull request only if its head is approved."""
        asked = evolve(
            self.request(tip, question),
            repository=self.grant.repository,
            api_url=self.grant.api_url,
            forge_token=os.environ.get(TOKEN_VARIABLE),
            source_dir=self.mirror.git_dir,
        )
        approved = with_approval(asked, Invocation())
        assert isinstance(approved, ApprovedRequest) and question.pull_request
        self.mirror.fetch_pull_request(question.pull_request)
        return approved.approval

    def _site(self, tip: str) -> Cluster:
        return Project.open(self.mirror.request(tip), Invocation()).complete(Slurm())

    def _status(self, key: str, entry: Entry) -> Status:
        return self.reply.ask(entry.cluster, lambda c: c.status(self.ledger.key_on_cluster(key)))

    def _require_place(self, key: str) -> None:
        """Hold the client to --max-active. A run whose state cannot be read counts as active."""
        most, holders = self.grant.max_active, self.ledger.active()
        if key in holders or len(holders) < most:
            return
        for other in holders:
            if self._is_over(other):
                self.ledger.release(other)
        if len(holders := self.ledger.active()) >= most:
            raise RefusedError(
                f"This key may have {most} active at a time, and has: {', '.join(holders)}. "
                "Wait for a run to end, or cancel one."
            )

    def _is_over(self, key: str) -> bool:
        if (entry := self.ledger.read(key)) is None:
            return True
        is_attended = self.ledger.is_attended(key)
        try:
            status = self._status(key, entry)
        except SlurmgateError:
            return False
        parts = [each.state for each in status.suites] or [status.state]
        has_no_job = all(each in (*_IDLE, "waiting", "skipped") for each in parts)
        return has_no_job and not (is_attended and _may_go_on(status))


def _may_go_on(status: Status) -> bool:
    """Whether a run has no outcome yet, or one that may be retried."""
    return status.outcome is None or status.outcome is Outcome.INFRASTRUCTURE
