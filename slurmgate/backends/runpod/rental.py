"""Rents exactly one pod for an attempt, and makes sure that all of a run's pods are terminated.

RunPod cannot deduplicate creates. A create that got no answer is therefore "in doubt": its pod may
still appear, and be billed.
"""

import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence

import trio

from slurmgate.backends.base import CannotStartError
from slurmgate.backends.ephemeral import WaitReporter, try_each
from slurmgate.backends.runpod import orders, ownership
from slurmgate.backends.runpod.access import PodAccess
from slurmgate.backends.runpod.api import Api, NotSentError, RejectedError, UnclearError
from slurmgate.backends.runpod.orders import Kind
from slurmgate.backends.runpod.ownership import OwnPod, PodMarker
from slurmgate.backends.runpod.settings import PodSettings
from slurmgate.model import backoff
from slurmgate.model.errors import InfrastructureError, KeyInUseError
from slurmgate.model.events import Notice, Notify, Phase, Submitted
from slurmgate.model.plan import Plan
from slurmgate.model.tasks import open_tasks
from slurmgate.model.units import duration_text

LATE_POD = 10.0  # how long after an unclear create its pod is looked for
IN_FLIGHT = 5.0  # the same, for a create that a killed controller may have sent
TERMINATION = 60.0  # how long a deleted pod may take to go

_CANCEL_DELAY = 2.0  # how long a cancelled create still waits for its answer
_NO_ADDRESS = "pod {} has no address for SSH yet"
_MOST_UNCLEAR = 5  # each may yet turn into a pod that bills


class Rental:
    """Tracks one run's pods for one command: those seen, those in doubt, and their cost."""

    def __init__(self, key: str, settings: PodSettings, api: Api, access: PodAccess) -> None:
        self.key, self.settings, self.api, self.access = key, settings, api, access
        self.digest: str | None = None  # once set, `is_mine` excludes other requests' pods
        self.known: dict[str, OwnPod] = {}
        self._costs: dict[str, float] = {}
        self._ended: set[str] = set()
        self._doubts: dict[str, float] = {}  # by salt: until when that create's pod may appear

    @property
    def in_doubt(self) -> bool:
        return any(trio.current_time() < until for until in self._doubts.values())

    @property
    def has_unanswered_create(self) -> bool:
        return bool(self._doubts)

    def is_mine(self, own: OwnPod) -> bool:
        return self.digest in (None, own.marker.digest)

    async def look(self) -> list[OwnPod]:
        """List the pods with this run key, whichever request they belong to."""
        pods = {pod.id: pod for pod in await self.api.pods()}
        # A list can lag, or skip a pod when others move between its pages.
        for pod_id in self.known.keys() - pods.keys() - self._ended:
            if pod := await self.api.pod(pod_id):
                pods[pod_id] = pod
        recognised = (ownership.recognise(pod, self.settings.api_key) for pod in pods.values())
        found = [
            own
            for own in recognised
            if own and own.marker.key == self.key and own.id not in self._ended
        ]
        for own in filter(self.is_mine, found):
            self._note(own)
        return found

    async def choose(self, pods: Sequence[OwnPod]) -> OwnPod:
        """Pick the pod to keep. One that already holds the run wins over an older one."""
        rivals = pods if len(pods) > 1 else ()
        in_use = [own.id for own in rivals if await self.access.holds_run(own)]
        return ownership.pod_to_keep(pods, in_use)

    async def create(self, marker: PodMarker, body: Mapping[str, object]) -> None:
        """Create a pod. However this ends, the pod is then known, in doubt, or not made."""

        async def send() -> None:
            self._doubts[marker.salt] = math.inf
            try:
                self._note(OwnPod(await self.api.create(body), marker))
            except (RejectedError, NotSentError):
                self._doubts.pop(marker.salt, None)
                raise
            finally:
                if marker.salt in self._doubts:
                    self._doubts[marker.salt] = trio.current_time() + LATE_POD

        await self.api.wait_for_turn()
        await trio.lowlevel.checkpoint()
        await _with_delayed_cancel(send)

    async def terminate(self, pods: Sequence[OwnPod]) -> None:
        """Terminate the pods and wait until they are gone. One failure does not stop the rest."""
        failures = [
            f"Pod {own.id} was not terminated and may still be billed. {error}"
            for own, error in await try_each(pods, self._terminate)
        ]
        if failures:
            raise InfrastructureError(
                f"{' '.join(failures)} Run `slurmgate finalize --cancel-if-active` again, or "
                "terminate it in RunPod's console."
            )

    async def release(self) -> float | None:
        """Terminate all of the run's pods, including late ones, and return their cost."""
        if self.digest and not self.known and not self._doubts:
            return None  # this command asked for a pod, and is sure that it got none
        # With no pod in sight, the controller may have been killed in the middle of a create.
        watch_until = trio.current_time() + IN_FLIGHT * (self.digest is None)
        pods = [own for own in self.known.values() if own.id not in self._ended]
        while True:
            await self.terminate(pods)
            waiting = self.in_doubt or (not self.known and trio.current_time() < watch_until)
            pods = list(filter(self.is_mine, await self.look()))
            if not pods and not waiting:
                return sum(self._costs.values()) if self._costs else None
            if not pods:
                await trio.sleep(0.5)

    async def _terminate(self, own: OwnPod) -> None:
        give_up, pauses = trio.current_time() + TERMINATION, backoff.pauses(0.2, 5.0)
        while True:
            await self.api.delete(own.id)
            if (pod := await self.api.pod(own.id)) is None:
                break
            if trio.current_time() >= give_up:
                raise InfrastructureError(
                    f"RunPod accepted the call, but it is still {pod.status}."
                )
            await trio.sleep(next(pauses))
        self._note(own)
        self._ended.add(own.id)
        self.access.close(own)

    def _note(self, own: OwnPod) -> None:
        self.known[own.id] = own
        self._doubts.pop(own.marker.salt, None)
        # A stopped pod's price reads zero, which must not wipe out what it had cost until then.
        cost = own.pod.price * (time.time() - own.pod.created_at) / 3600
        self._costs[own.id] = max(self._costs.get(own.id, 0.0), cost)


async def _with_delayed_cancel(call: Callable[[], Awaitable[None]]) -> None:
    """Run the call, and give it a moment to finish if it is cancelled."""
    shield = trio.CancelScope(shield=True)

    async def pass_on_cancellation() -> None:
        try:
            await trio.sleep_forever()
        finally:
            shield.deadline = trio.current_time() + _CANCEL_DELAY

    async with open_tasks() as tasks:
        tasks.start_soon(pass_on_cancellation)
        with shield:
            await call()
        tasks.cancel_scope.cancel()
    await trio.lowlevel.checkpoint()


class PodAcquisition:
    """Finds or creates an attempt's one pod, and waits until it answers over SSH."""

    def __init__(self, rental: Rental, plan: Plan, attempt: int, notify: Notify) -> None:
        self._rental, self._plan, self._attempt, self._notify = rental, plan, attempt, notify
        self._wait = WaitReporter(plan.queue_timeout, notify)
        self._kinds: list[Kind] = []
        self._has_catalog = False
        self._ruled_out: set[str | None] = set()
        self._awaited = ""  # a pod's id, from when there is one
        self._awaited_since = 0.0
        self._listed_after = -math.inf  # a pod that was just made may not show until then
        self._unclear = 0

    async def run(self) -> OwnPod:
        rental = self._rental
        rental.digest = self._plan.digest
        pods = await self._look()
        self._notify(Phase("queue"))
        while True:
            if pods:
                self._listed_after = -math.inf
                if ready := await self._settle_on(pods):
                    return ready
            elif self._awaited and trio.current_time() >= self._listed_after:
                # `finalize` may have terminated it, and a new pod would undo that.
                raise CannotStartError.because(
                    f"Pod {self._awaited} was terminated before it was ready: by finalize, by a "
                    "person, or by itself if the image has no sshd or its host no public address."
                )
            elif not self._awaited and not rental.in_doubt:
                await self._order()
            await self._pause()
            while len(pods) == 1 and await self._is_booting():
                await self._pause()
            pods = await self._look()

    async def _pause(self) -> None:
        """Poll often at first, then rarely enough for many runs to share one rate limit."""
        limit = self._rental.settings.start_timeout
        if self._awaited and trio.current_time() > self._awaited_since + limit:
            raise CannotStartError.because(
                f"Pod {self._awaited} was billed for {duration_text(limit)} and did not start. "
                "Under [runpod], check image, registry for a private one and min_cuda_version; "
                "or raise start_timeout for a large one."
            )
        await self._wait.pause(0.2, 5.0 if self._awaited else 15.0, growth=0.25)

    async def _is_booting(self) -> bool:
        """Check the awaited pod with one API call, where `_look` needs two.

        This is skipped while an unanswered create may still bring a second pod.
        """
        if not self._awaited or self._rental.has_unanswered_create:
            return False
        pod = await self._rental.api.pod(self._awaited)
        if pod is None or pod.is_dead or pod.address:
            return False
        self._wait.explain(pod.gpu, pod.status, _NO_ADDRESS.format(pod.id))
        return True

    async def _look(self) -> list[OwnPod]:
        pods = await self._rental.look()
        live = [own for own in pods if not own.pod.is_dead]
        mine = list(filter(self._rental.is_mine, pods))
        if live and not any(map(self._rental.is_mine, live)):
            await self._rental.terminate(mine)
            raise KeyInUseError.of(self._plan.run_key)
        return [await self._rental.access.locate(own) for own in pods if own in live or own in mine]

    async def _settle_on(self, pods: Sequence[OwnPod]) -> OwnPod | None:
        """Keep one pod, terminate our others, and return the kept one if it is ready."""
        rental = self._rental
        live = [own for own in pods if not own.pod.is_dead]
        if not live:
            raise CannotStartError.because(
                f"Pod {pods[0].id} is {pods[0].pod.status}. Check that the image exists and has "
                "sh, sshd and python3."
            )
        try:
            own = await rental.choose(live)
        except InfrastructureError as error:
            self._wait.explain(None, "STARTING", str(error))
            return None
        await rental.terminate([other for other in pods if other != own and rental.is_mine(other)])
        if not rental.is_mine(own):
            raise KeyInUseError.of(self._plan.run_key)
        if why := orders.over_ceiling(own.pod.price, rental.settings):
            await rental.terminate([own])
            self._awaited = ""
            self._rule_out(own.pod.gpu, f"Pod {own.id} {why}, and was terminated.")
            return None
        if self._awaited != own.id:
            self._await(own)
        # A second pod may have been made while this one was booting, so list them once more.
        return own if await self._answers(own) and len(await self._look()) == 1 else None

    async def _answers(self, own: OwnPod) -> bool:
        why = _NO_ADDRESS.format(own.id)
        if own.pod.address:
            try:
                await self._rental.access.workspace(own)
            except InfrastructureError as error:
                why = str(error)
            else:
                return True
        self._wait.explain(own.pod.gpu, own.pod.status, why)
        return False

    async def _order(self) -> None:
        """Try to create each kind of pod in turn, until one was or may have been made."""
        rental, plan, settings = self._rental, self._plan, self._rental.settings
        if not self._has_catalog:  # without one, a short name such as h100 means nothing to RunPod
            catalog = await rental.api.catalog() if plan.resources.gpus else None
            kinds = orders.kinds(settings, plan.resources, catalog)
            self._kinds = [kind for kind in kinds if kind.id not in self._ruled_out] or kinds
            self._has_catalog = catalog is not None
        full = []
        for kind in self._kinds:
            marker = PodMarker.new(plan, self._attempt, time.time())
            env = orders.environment(settings, plan, marker)
            try:
                await rental.create(marker, orders.body(settings, plan.run_key, kind, env))
            except NotSentError as error:
                self._wait.explain(kind.id, "NotSent", str(error))
            except UnclearError as error:
                self._unclear += 1
                if self._unclear >= _MOST_UNCLEAR:
                    raise CannotStartError.because(
                        f"{error} That happened {self._unclear} times. Try again later."
                    ) from None
                self._notify(Notice(f"{error} Checking whether a pod was created.", warning=True))
            except RejectedError as error:
                if error.status == 400:  # RunPod's only code for a lack of capacity
                    full.append(f"{kind}: {error.detail}")
                elif error.status == 403:
                    self._rule_out(kind.id, f"{kind}: {error}")
                else:
                    raise CannotStartError.because(str(error)) from None
                continue
            else:
                self._await_pod_of(marker)
            return
        if full:
            self._wait.explain(None, "NoCapacity", "; ".join(full))

    def _await_pod_of(self, marker: PodMarker) -> None:
        own = next(own for own in self._rental.known.values() if own.marker == marker)
        self._listed_after = trio.current_time() + LATE_POD
        self._await(own)

    def _await(self, own: OwnPod) -> None:
        self._awaited, self._awaited_since = own.id, trio.current_time()
        self._notify(Submitted(own.id, own.pod.gpu))

    def _rule_out(self, kind_id: str | None, why: str) -> None:
        self._ruled_out.add(kind_id)
        self._kinds = [kind for kind in self._kinds if kind.is_gpu and kind.id != kind_id]
        if not self._kinds or kind_id is None:
            raise CannotStartError.because(why)
        self._notify(Notice(why, warning=True))
