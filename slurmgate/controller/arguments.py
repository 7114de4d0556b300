"""Checks the types of what Python callers pass, which no flag parser has seen."""

import inspect
import os

from slurmgate.model.clusters import Cluster
from slurmgate.model.errors import InputError
from slurmgate.model.events import Notify, ignore
from slurmgate.model.request import Request


def cluster(value: object) -> None:
    if not isinstance(value, Cluster) or not hasattr(value, "backend"):
        raise _wrong("The cluster", value, "a back end's settings, such as slurmgate.Slurm()")
    path("ssh_config", getattr(value, "ssh_config", None))
    if not isinstance(host := getattr(value, "ssh_host", None), str | None):
        raise _wrong("ssh_host", host, "a string")
    if (served := getattr(value, "served", None)) is not None:
        switches(served=served)


def request(value: object) -> None:
    """Check a request's own fields. Those that a suite can also set are checked in config/."""
    if not isinstance(value, Request):
        raise _wrong("The request", value, "a slurmgate.Request")
    path("controller_dir", value.controller_dir, optional=False)
    path("source_dir", value.source_dir)
    _suites(value.suite)
    evidence(value.output, value.signing_key)
    switches(allow_unreviewed=value.allow_unreviewed, worktree=value.worktree, detach=value.detach)
    switches(no_reuse=value.no_reuse)
    for name in ("controller_sha", "source_sha", "source_branch", "approved_by"):
        if not isinstance(text := getattr(value, name), str | None):
            raise _wrong(name, text, "a string")
    for name in ("repository", "api_url", "forge_token"):
        if not isinstance(text := getattr(value, name), str | None):
            raise _wrong(name, text, "a string")


def _suites(value: object) -> None:
    names = value if isinstance(value, list | tuple) else [value]
    if value is not None and not (names and all(isinstance(name, str) for name in names)):
        raise _wrong("suite", value, "a string, or a list of one or more")


def evidence(output: object, signing_key: object) -> None:
    path("output", output)
    if not isinstance(signing_key, str | bytes | None):
        raise _wrong("signing_key", signing_key, "the text of the key")


def path(name: str, value: object, optional: bool = True) -> None:
    if value is None and optional:
        return
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise _wrong(name, value, "a string or a Path, with no NUL character")


def switches(**values: object) -> None:
    """Accept only True and False, because the string "false" would count as true."""
    for name, value in values.items():
        if not isinstance(value, bool):
            raise _wrong(name, value, "True or False")


def listener(value: Notify | None) -> Notify:
    if value is None:
        return ignore
    if not callable(value) or inspect.iscoroutinefunction(value):
        raise _wrong("on_event", value, "a plain function of one event, not an async one")
    return value


def closed() -> InputError:
    return InputError("The controller is closed. Use it inside its `async with connect(...)`.")


def _wrong(name: str, value: object, wanted: str) -> InputError:
    # Only the type is shown: a misplaced argument may be a secret.
    return InputError(f"{name} cannot be this {type(value).__name__}. Pass {wanted}.")
