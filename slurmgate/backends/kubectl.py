"""Runs kubectl on this machine, for the kubernetes and xpk back ends."""

import json
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from attrs import field, frozen

from slurmgate.backends.base import UnansweredError
from slurmgate.backends.local_programs import run_locally
from slurmgate.model.errors import ConnectionLostError, InfrastructureError, InputError
from slurmgate.model.programs import find_program
from slurmgate.model.text import printable
from slurmgate.workspace import bundle
from slurmgate.workspace.commands import Completed
from slurmgate.workspace.transport import Stream, Transport, open_process

Object = dict[str, Any]  # a Kubernetes object, as JSON from the API server

_AGENT_START = 120.0  # on a busy node, a container that asks for little CPU gets little
_SERVER_ERROR = re.compile(r"Error from server \((\w+)\)")
_TEMPORARY = ("InternalError", "ServiceUnavailable", "Timeout", "ServerTimeout", "TooManyRequests")
_NO_ANSWER = re.compile(
    r"Unable to connect|connection (to the server|re)|timeout|deadline|EOF", re.I
)


class KubectlError(InfrastructureError):
    """The request definitely failed. `reason` is the API server's code, such as NotFound."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


@frozen
class Kubectl:
    context: str | None = None
    namespace: str | None = None
    environment: Mapping[str, str] = field(factory=lambda: dict(os.environ), repr=False)

    async def run(self, *arguments: str, stdin: bytes = b"") -> str:
        """Return kubectl's output. UnansweredError means the request may have taken effect."""
        return (await self._call(arguments, stdin)).stdout

    async def try_out(self, manifest: Object) -> list[str]:
        """Create the object as a dry run and return the warnings, or raise KubectlError."""
        arguments = ("create", "--dry-run=server", "--filename=-")
        return (await self._call(arguments, json.dumps(manifest).encode())).stderr.splitlines()

    async def get(self, kind: str, *arguments: str) -> Sequence[Object]:
        """Return the objects that match a name or selector. A failure raises; it is never []."""
        text = await self.run("get", kind, *arguments, "--ignore-not-found", "--output=json")
        try:
            found = json.loads(text) if text.strip() else {"items": []}
            return [dict(item) for item in found.get("items", [found])]
        except (ValueError, TypeError, AttributeError):
            raise UnansweredError(f"kubectl get {kind} did not print JSON") from None

    async def delete_exactly(self, collection: str, found: Object) -> None:
        """Delete the object and its pods, which Kubernetes would keep by default.

        It goes by UID, so a later object with the same name is safe.
        """
        metadata = found["metadata"]
        prefix = "/api/v1" if found["apiVersion"] == "v1" else f"/apis/{found['apiVersion']}"
        path = f"{prefix}/namespaces/{metadata['namespace']}/{collection}/{metadata['name']}"
        options = {"preconditions": {"uid": metadata["uid"]}, "propagationPolicy": "Foreground"}
        try:
            await self.run(
                "delete", f"--raw={path}", "--filename=-", stdin=json.dumps(options).encode()
            )
        except KubectlError as error:
            if error.reason not in ("NotFound", "Conflict"):
                raise

    def transport(
        self, pod: str, container: str, still_there: Callable[[], Awaitable[None]]
    ) -> Transport:
        """Return a transport to the agent through `kubectl exec`.

        `still_there` is called before each connection, and raises WorkspaceGoneError if the pod has
        ended.
        """
        argv = self._argv(
            "exec", "--stdin", f"--container={container}", pod, "--", "sh", "-c", bundle.SCRIPT
        )

        async def connect() -> Stream:
            try:
                await still_there()
            except UnansweredError as error:
                raise ConnectionLostError(str(error)) from None
            return await open_process(argv, self.environment)

        advice = "Use an image with python3."
        return Transport(
            f"the pod {pod}", connect, start_timeout=_AGENT_START, python_advice=advice
        )

    async def _call(self, arguments: Sequence[str], stdin: bytes) -> Completed:
        # No --request-timeout: with it, kubectl in a pod no longer finds its own cluster.
        argv = self._argv(*arguments)
        finished = await run_locally(argv, self.environment, stdin=stdin, timeout=60)
        if finished.status != 0 or not finished.complete:
            raise _failure(arguments[0], finished)
        return finished

    def _argv(self, *arguments: str) -> list[str]:
        program = find_program("kubectl", self.environment)
        if program is None:
            raise InputError("kubectl is not on PATH. Install it.")
        where = {"context": self.context, "namespace": self.namespace}
        return [
            program,
            *(f"--{name}={value}" for name, value in where.items() if value),
            *arguments,
        ]


def _failure(verb: str, finished: Completed) -> InfrastructureError:
    message = printable(f"kubectl {verb} failed: {finished.words}", 600)
    reason = match[1] if (match := _SERVER_ERROR.search(finished.stderr)) else ""
    silent = finished.status in (0, None) or (not reason and _NO_ANSWER.search(finished.stderr))
    if silent or reason in _TEMPORARY:
        return UnansweredError(message)
    return KubectlError(message, reason)
