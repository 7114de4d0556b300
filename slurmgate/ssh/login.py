"""Log in again and again by one route, each time with the keys that are on disk by then.

The hosts and pins are read once. So a renewal can change who we are, but never whom we trust.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import attrs
import trio

from slurmgate.model.errors import ConnectionLostError, InputError
from slurmgate.ssh import renewal, routes
from slurmgate.ssh.failures import ExpiredError
from slurmgate.ssh.identities import KeyFiles, certificate_beside
from slurmgate.ssh.routes import Hop, Route
from slurmgate.ssh.stream import SshStream, open_stream

ABOUT_TO_EXPIRE = 30.0  # seconds: the 20 that a connection may take, and 10 for the two clocks


class Login:
    def __init__(
        self, config: Path, alias: str, passphrase: str | None, renew: renewal.Renewal | None
    ) -> None:
        self._config, self._passphrase, self._renewal = config.absolute(), passphrase, renew
        self._has_connected = False
        chain, origin = routes.load_hosts(config, alias)
        self._hops = [routes.pinned_hop(host, origin) for host in chain]
        self._files = [KeyFiles.of(host, origin) for host in chain]
        # The renewal may be what writes the key.
        if renew is None and (problem := self._read_keys()):
            raise problem

    async def open(self, command: str) -> SshStream:
        if self._renewal:
            async with _one_at_a_time(self._config):
                await self._renew_if_due(self._renewal)
        elif self._has_connected:
            await trio.to_thread.run_sync(self._read_keys)
        was_valid = lasts(self._hops, time.time())
        try:
            stream = await open_stream(Route(tuple(self._hops)), command)
        except ExpiredError as error:
            if self._renewal and was_valid:  # it ran out on the way, and the next try renews it
                raise ConnectionLostError(str(error)) from None
            raise
        self._has_connected = True
        return stream

    async def _renew_if_due(self, renew: renewal.Renewal) -> None:
        unreadable = await trio.to_thread.run_sync(self._read_keys)
        if not unreadable and lasts(self._hops, time.time() + ABOUT_TO_EXPIRE):
            return
        login = self._files[-1]
        key = next(filter(os.path.exists, login.keys), login.keys[0])
        certificate = next(iter(login.certificates), certificate_beside(key))
        problem = await renew.run(
            {"SLURMGATE_KEY_FILE": str(key), "SLURMGATE_CERTIFICATE_FILE": str(certificate)}
        )
        unreadable = await trio.to_thread.run_sync(self._read_keys)
        has_keys = all(hop.client_keys for hop in self._hops)
        if problem and not (has_keys and lasts(self._hops, time.time())):
            raise renew.failure(problem, has_connected=self._has_connected)
        if problem:
            renew.warn_once(f"{problem} The present certificate is still valid.")
        if unreadable and not has_keys:
            raise unreadable
        if not any(key.certificate for hop in self._hops for key in hop.client_keys):
            renew.warn_once(f"The --ssh-renew command left no certificate in {certificate}.")

    def _read_keys(self) -> InputError | None:
        """Read every hop's keys, and return the first problem.

        What was read before stays in use where a file is now missing or half written, since a job
        may still have to be cancelled. This can be slow: an encrypted key is made to be.
        """
        problem = None
        for index, (hop, files) in enumerate(zip(self._hops, self._files, strict=True)):
            try:
                keys = files.read(self._passphrase)
            except InputError as error:
                problem = problem or error
                continue
            if not any(key.certificate for key in keys):
                keys = (*(key for key in hop.client_keys if key.certificate), *keys)
            self._hops[index] = attrs.evolve(hop, client_keys=keys)
        return problem


def lasts(hops: Sequence[Hop], until: float) -> bool:
    """Whether the login host has a certificate, and no hop's certificates expire by then."""
    ends = [[k.certificate.valid_before for k in hop.client_keys if k.certificate] for hop in hops]
    return bool(ends[-1]) and all(max(each) > until for each in ends if each)


@contextlib.asynccontextmanager
async def _one_at_a_time(config: Path) -> AsyncIterator[None]:
    """Keep controllers that share a config from renewing at once, where the file can be locked."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError), trio.move_on_after(renewal.TIME_LIMIT):
            descriptor = os.open(config, os.O_RDONLY | os.O_NONBLOCK)
            stack.callback(os.close, descriptor)
            while not _locked(descriptor):
                await trio.sleep(0.05)
        yield


def _locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
