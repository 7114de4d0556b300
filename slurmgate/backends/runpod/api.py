"""The calls to RunPod's REST API v2. Only those that are safe to repeat are repeated."""

import functools
import json
import math
import random
import re
import ssl
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import httpx
import trio

from slurmgate.backends.runpod import pods
from slurmgate.backends.runpod.ownership import PREFIX
from slurmgate.backends.runpod.pods import GpuType, Pod
from slurmgate.backends.runpod.settings import PodSettings
from slurmgate.model import backoff
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.text import printable

T = TypeVar("T")

PATIENCE = 45.0  # how long a call that keeps failing is repeated
CALL_TIMEOUT = 30.0

_CATALOG_PATIENCE = 2.0
_MAX_REPLY = 32 << 20
_MAX_PAGES = 1000
_FIXES = {
    401: "Check RUNPOD_API_KEY.",
    402: "Add credit to the account.",
    403: "Check that RUNPOD_API_KEY may read and write pods.",
    404: "Check RUNPOD_API_URL and the [runpod] table.",
    422: "Check the [runpod] table.",
}


class RejectedError(InfrastructureError):
    """RunPod refused the call, so it had no effect."""

    def __init__(self, call: str, status: int, detail: str) -> None:
        message = f"RunPod answered {call} with {status}: {detail}. {_FIXES.get(status, '')}"
        super().__init__(message.strip())
        self.status, self.detail = status, detail


class NotSentError(InfrastructureError):
    """There was no connection, or a rate limit. Nothing was done, and another try may work."""


class UnclearError(InfrastructureError):
    """The call may or may not have been carried out."""


class Api:
    def __init__(self, settings: PodSettings) -> None:
        self._settings = settings
        self._not_before = -math.inf  # the limit is the account's, so it holds for every call

    async def pods(self) -> list[Pod]:
        """List every pod whose name has our prefix. An incomplete list is an error."""
        found: dict[str, Pod] = {}
        query: dict[str, str] = {}
        parse = functools.partial(pods.parse_page, prefix=PREFIX)
        for _ in range(_MAX_PAGES):
            page, cursor = await self._repeat("GET", "/pods", parse, query)
            found |= {pod.id: pod for pod in page}
            if cursor is None:
                return [pod for pod in found.values() if pod.status != "TERMINATED"]
            if cursor == query.get("cursor"):
                break
            query = {"cursor": cursor}
        raise InfrastructureError("RunPod's list of pods does not end. Try again later.")

    async def pod(self, pod_id: str) -> Pod | None:
        try:
            pod = await self._repeat("GET", f"/pods/{pod_id}", pods.parse_pod)
        except RejectedError as error:
            if error.status == 404:
                return None
            raise
        return None if pod.status == "TERMINATED" else pod

    async def create(self, body: Mapping[str, object]) -> Pod:
        """Create a pod. This is never retried, because the API has no idempotency key."""
        return await self._call("POST", "/pods", pods.parse_pod, body=body)

    async def delete(self, pod_id: str) -> None:
        try:
            await self._repeat("DELETE", f"/pods/{pod_id}", lambda _: None)
        except RejectedError as error:
            if error.status != 404:
                raise

    async def catalog(self) -> list[GpuType] | None:
        """List the GPU types, or return None if that keeps failing. A full id needs no catalog."""
        try:
            path, parse = "/catalog/gpus", pods.parse_catalog
            return await self._repeat("GET", path, parse, patience=_CATALOG_PATIENCE) or None
        except InfrastructureError:
            return None

    async def wait_for_turn(self) -> None:
        while trio.current_time() < self._not_before:
            await trio.sleep_until(self._not_before)

    async def _repeat(
        self,
        method: str,
        path: str,
        parse: Callable[[Any], T],
        query: Mapping[str, str] | None = None,
        patience: float | None = None,
    ) -> T:
        await self.wait_for_turn()
        give_up, pauses = trio.current_time() + (patience or PATIENCE), backoff.pauses(0.2, 8.0)
        while True:
            try:
                return await self._call(method, path, parse, query)
            except (NotSentError, UnclearError):
                if trio.current_time() >= give_up:
                    raise
            await trio.sleep(next(pauses) * random.uniform(0.5, 1.0))
            await self.wait_for_turn()

    async def _call(
        self,
        method: str,
        path: str,
        parse: Callable[[Any], T],
        query: Mapping[str, str] | None = None,
        body: Mapping[str, object] | None = None,
    ) -> T:
        call = f"{method} {path}"
        try:
            with trio.fail_after(CALL_TIMEOUT):
                reply, data = await self._exchange(method, path, query, body)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.InvalidURL) as error:
            raise NotSentError(
                f"{self._settings.api_url} cannot be reached ({self._redact(error)}). "
                "Check this machine's network."
            ) from None
        except (httpx.HTTPError, trio.TooSlowError, ssl.SSLError) as error:
            raise UnclearError(f"RunPod did not answer {call} ({self._redact(error)}).") from None
        status = reply.status_code
        if reply.is_success:
            try:
                return parse(json.loads(data) if method != "DELETE" else None)
            except (ValueError, RecursionError) as error:
                raise UnclearError(
                    f"RunPod's answer to {call} cannot be read: {self._redact(error)}."
                ) from None
        if status == 429 or "retry-after" in reply.headers:
            pause = backoff.retry_after(reply.headers.get("retry-after", ""), time.time())
            self._not_before = max(self._not_before, trio.current_time() + pause)
        detail = self._redact(_detail(data) or reply.reason_phrase or "no reason")
        if status == 429:
            raise NotSentError(f"RunPod is limiting this account's calls: {detail}.")
        if status >= 500 or status == 408:
            raise UnclearError(f"RunPod answered {call} with {status}: {detail}.")
        raise RejectedError(call, status, detail)

    async def _exchange(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        body: Mapping[str, object] | None,
    ) -> tuple[httpx.Response, bytes]:
        """Send one request on a new connection. A stale one would leave a create in doubt."""
        url, data = self._settings.api_url + path, bytearray()
        headers = {"Authorization": f"Bearer {self._settings.api_key}", "User-Agent": "slurmgate"}
        timeout = httpx.Timeout(None, connect=10.0)
        # No proxy from the environment and no redirect: the key goes to this address alone.
        async with httpx.AsyncClient(
            verify=_tls_context(), trust_env=False, timeout=timeout
        ) as client:
            async with client.stream(method, url, params=query, json=body, headers=headers) as got:
                async for chunk in got.aiter_bytes():
                    if len(data) <= _MAX_REPLY:
                        data += chunk
                    else:
                        raise httpx.ReadError("the reply is over 32 MiB")
            return got, bytes(data)

    def _redact(self, words: object) -> str:
        """Make an error safe to show. It may quote the API key or a pod's host key."""
        text = (str(words) or type(words).__name__).replace(self._settings.api_key, "***")
        return printable(re.sub(r"[A-Za-z0-9+/=]{100,}", "***", text[:4000]), 300).rstrip(". ")


def _detail(data: bytes) -> str:
    try:
        problem = json.loads(data)
        return "; ".join([problem["detail"].rstrip("."), *(problem.get("errors") or ())])
    except (ValueError, RecursionError, TypeError, KeyError, AttributeError):
        return ""


@functools.cache
def _tls_context() -> ssl.SSLContext:
    return httpx.create_ssl_context(trust_env=False)
