"""HTTP to one forge: the token, retries, rate limits and paging.

Every request goes to the API's root. No redirect is followed, and no address from an answer is
used, not even that of a next page, so the token cannot be led to another host.
"""

import json
import random
import re
import ssl
import time
from collections.abc import Mapping
from typing import Any

import httpx

from slurmgate.forge.address import Address
from slurmgate.forge.values import member
from slurmgate.model import backoff
from slurmgate.model.errors import InfrastructureError, InputError
from slurmgate.model.text import printable

CALL_TIMEOUT = 30.0
MAX_PAGES = 200
_MAX_REPLY = 32 << 20
_SECONDARY_LIMIT = 60.0  # GitHub asks for a minute when it names no time
_FIXES = {
    401: "Set SLURMGATE_FORGE_TOKEN to a token that is still valid.",
    403: "Check what SLURMGATE_FORGE_TOKEN may do.",
    404: "Check the number, --repository and --api-url, and that SLURMGATE_FORGE_TOKEN may see it.",
}


class RejectedError(InfrastructureError):
    """The forge refused the call, so it had no effect."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class UnclearError(InfrastructureError):
    """There was no usable answer. The call may or may not have been carried out."""


class RateLimitedError(InfrastructureError):
    """The forge asks for a longer wait than the client has patience for."""


class Transport:
    def __init__(self, address: Address, token: str | None, patience: float) -> None:
        self._address, self._patience = address, patience
        self._token = (token or "").removeprefix("\ufeff").strip()
        if not re.fullmatch(r"[!-~]*", self._token):
            raise InputError(
                "SLURMGATE_FORGE_TOKEN has a space or a strange character. Copy it again."
            )
        self._not_before = 0.0  # a limit is the token's, so it holds for every call
        self.requests = 0
        headers = {"User-Agent": "slurmgate", "Accept": "application/json"}
        if not address.is_gitea:
            headers["Accept"] = "application/vnd.github+json"
            headers["X-GitHub-Api-Version"] = "2022-11-28"
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        # A proxy sees only the host's name of an https call, but would see all of a plain one.
        secure = address.api_url.startswith("https:")
        try:
            self._client = httpx.Client(
                headers=headers,
                timeout=CALL_TIMEOUT,
                trust_env=secure,
                verify=_tls_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            )
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise InputError(
                f"HTTPS_PROXY, ALL_PROXY or SSL_CERT_FILE cannot be used ({type(error).__name__}). "
                "Correct it, or unset it."
            ) from None

    def close(self) -> None:
        self._client.close()

    def call(self, method: str, path: str, body: object = None, *, repeat: bool = True) -> Any:
        """Return the JSON answer. Without `repeat`, only a rate limit leads to another try."""
        return self._persist(method, path, {}, body, repeat)[1]

    def pages(self, path: str, query: Mapping[str, str]) -> list[Any]:
        """Return a whole list, oldest id first. A list that is cut short is an error."""
        size = "limit" if self._address.is_gitea else "per_page"  # Gitea gives 50 by default
        found: dict[int, Any] = {}
        for page in range(1, MAX_PAGES + 1):
            paged = {**query, size: "100", "page": str(page)}
            reply, items = self._persist("GET", path, paged, None, repeat=True)
            if not isinstance(items, list):
                raise ValueError("it is not a list")
            found |= {member(item, "id", int): item for item in items}
            # Some of Gitea's lists have no Link header, but all give their length.
            total = int(reply.headers.get("x-total-count", 0))
            if "next" not in reply.links and (not items or len(found) >= total):
                return [found[number] for number in sorted(found)]
        raise InfrastructureError(f"The forge's list {path} has more than {MAX_PAGES} pages.")

    def _persist(
        self, method: str, path: str, query: Mapping[str, str], body: object, repeat: bool
    ) -> tuple[httpx.Response, Any]:
        give_up, pauses = time.monotonic() + self._patience, backoff.pauses(0.5, 8.0)
        while True:
            if (wait := self._not_before - time.monotonic()) > 0:
                if self._not_before > give_up:
                    raise RateLimitedError(
                        f"The forge is limiting this token's calls. Try again in {wait:.0f} s."
                    )
                time.sleep(wait)
            try:
                return self._once(method, path, query, body)
            except RateLimitedError:
                continue
            except UnclearError:
                pause = next(pauses) * random.uniform(0.5, 1.0)
                if not repeat or time.monotonic() + pause > give_up:
                    raise
                time.sleep(pause)

    def _once(
        self, method: str, path: str, query: Mapping[str, str], body: object
    ) -> tuple[httpx.Response, Any]:
        call = f"{method} {self._address.api_url}{path}"
        try:
            reply, data = self._exchange(method, path, query, body)
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise UnclearError(
                f"The forge did not answer {call} ({self._shown(error)}). Check --api-url and this "
                "machine's network."
            ) from None
        try:
            answer = json.loads(data)
        except (ValueError, RecursionError):
            answer = None
        status = reply.status_code
        if reply.is_success:
            if answer is None:
                raise UnclearError(f"The answer to {call} is not JSON. Check --api-url.")
            return reply, answer
        said = answer.get("message") if isinstance(answer, dict) else None
        detail = self._shown(said or reply.reason_phrase or "no reason")
        message = f"The forge answered {call} with {status}: {detail}."
        if wait := _wait_asked_for(reply, detail):
            self._not_before = time.monotonic() + wait
            if status in (403, 429):
                raise RateLimitedError(message)
        if status >= 500 or status == 408:
            raise UnclearError(f"{message} Try again later.")
        moved = "No redirect is followed. Give --repository and --api-url as they are now."
        fix = moved if 300 <= status < 400 else _FIXES.get(status, "")
        raise RejectedError(f"{message} {fix}".strip(), status)

    def _exchange(
        self, method: str, path: str, query: Mapping[str, str], body: object
    ) -> tuple[httpx.Response, bytes]:
        self.requests += 1
        url, data = self._address.api_url + path, bytearray()
        deadline = time.monotonic() + CALL_TIMEOUT
        with self._client.stream(method, url, params=query, json=body) as reply:
            for chunk in reply.iter_bytes():
                data += chunk
                if len(data) > _MAX_REPLY or time.monotonic() > deadline:
                    raise httpx.ReadError("the answer is over 32 MiB, or too slow")
        return reply, bytes(data)

    def _shown(self, words: object) -> str:
        text = str(words) or type(words).__name__
        return printable(text.replace(self._token, "***") if self._token else text, 300).rstrip(
            ". "
        )


def _wait_asked_for(reply: httpx.Response, detail: str) -> float:
    """The seconds that a failed call's answer asks for, in the order that GitHub documents."""
    headers, limited = reply.headers, reply.status_code in (403, 429)
    # Times are measured against the forge's own clock.
    now = backoff.http_date(headers.get("date", "")) or time.time()
    if "retry-after" in headers:
        return max(backoff.retry_after(headers["retry-after"], now), 1.0)
    reset = headers.get("x-ratelimit-reset", "")
    if limited and headers.get("x-ratelimit-remaining") == "0" and re.fullmatch(r"\d{1,12}", reset):
        return max(int(reset) - now, 1.0)
    if reply.status_code == 429 or (limited and "rate limit" in detail.lower()):
        return _SECONDARY_LIMIT
    return 0.0


def _tls_context() -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    context.load_default_certs()  # a centre's own authority is in the system's store, as for git
    return context
