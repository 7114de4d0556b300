"""Hands a run's events to its listeners, and times its phases."""

from collections import defaultdict

import trio

from slurmgate.model.events import Event, Notify, Phase


class Notifier:
    """`notify` never raises, because a listener's broken pipe must not break off a cancel.

    A listener that fails is dropped, and `scope` is cancelled, which ends the run as a signal does.
    """

    def __init__(self, listener: Notify) -> None:
        self.scope = trio.CancelScope()
        self.failure: Exception | None = None
        self._listeners = [listener]
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._phase, self._phase_began = "", trio.current_time()

    def add(self, listener: Notify) -> None:
        self._listeners.insert(0, listener)

    def remove(self, listener: Notify) -> None:
        self._listeners = [each for each in self._listeners if each != listener]

    def notify(self, event: Event) -> None:
        if isinstance(event, Phase):
            if event.name == self._phase:
                return
            self._enter(event.name)
        for listener in list(self._listeners):
            try:
                listener(event)
            except Exception as error:  # noqa: BLE001 (raised once the evidence is written)
                self.remove(listener)
                self.failure = self.failure or error
                self.scope.cancel()

    def stop_clock(self) -> dict[str, float]:
        """End the current phase, and return the seconds that each phase took."""
        self._enter("")
        return {name: round(spent, 3) for name, spent in self._seconds.items()}

    def _enter(self, phase: str) -> None:
        if self._phase:
            self._seconds[self._phase] += trio.current_time() - self._phase_began
        self._phase, self._phase_began = phase, trio.current_time()
