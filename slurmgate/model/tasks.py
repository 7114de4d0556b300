"""A trio nursery that raises one exception instead of a group."""

import contextlib
from collections.abc import AsyncIterator, Iterator

import trio

from slurmgate.model.errors import SlurmgateError


@contextlib.asynccontextmanager
async def open_tasks() -> AsyncIterator[trio.Nursery]:
    """Open a nursery that raises only its most important exception.

    One is enough: when a connection fails, all of its users fail in the same way.
    """
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        # A bug must not hide behind an expected error, nor either behind a cancellation.
        first = min(_leaves(group), key=_rank)
        raise first from first.__cause__


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


def _rank(error: BaseException) -> int:
    return 2 if isinstance(error, trio.Cancelled) else int(isinstance(error, SlurmgateError))
