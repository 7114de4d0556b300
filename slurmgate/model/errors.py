"""Errors, named for the condition. Each message gives the cause and then the next step."""

from typing import ClassVar, TypeVar

E = TypeVar("E", bound=Exception)


class SlurmgateError(Exception):
    """The base of every error that slurmgate raises on purpose."""

    exit_code: ClassVar[int] = 70


class InputError(SlurmgateError):
    """Bad flags, config or input. Nothing was submitted."""

    exit_code = 2


class OtherBackendError(InputError):
    """The run exists, but belongs to another back end."""


class RefusedError(SlurmgateError):
    """A trust check failed: identity, ancestry, a host key, the uid or a digest."""

    exit_code = 3


class KeyInUseError(RefusedError):
    """The run key belongs to a different request."""

    @classmethod
    def of(cls, key: str) -> "KeyInUseError":
        return cls(f"The run key {key} is in use for another request. Choose another --run-key.")


class InfrastructureError(SlurmgateError):
    """The cluster could not be reached or could not do what was asked."""

    exit_code = 7


class ConnectionLostError(InfrastructureError):
    """A connection failed, and a retry may help. No other error is ever retried."""


class WorkspaceGoneError(InfrastructureError):
    """The machine that was made for an attempt is gone, with everything on it."""


def copy_of(error: E) -> E:
    """Copy an error without its traceback or a call to `__init__`, to raise it in another task."""
    copy = type(error).__new__(type(error), *error.args)
    vars(copy).update(vars(error))
    return copy
