"""The first lines of the bundled program: import the agent's modules from memory and run one."""

import contextlib
import importlib
import importlib.machinery
import os
import sys
from types import ModuleType
from typing import Any, Dict

PACKAGE = "slurmgate_agent"


class MemoryImporter:
    def __init__(self, sources: Dict[str, str]) -> None:
        self._sources = {PACKAGE + name: source for name, source in sources.items()}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._sources:
            return None
        is_package = any(other.startswith(name + ".") for other in self._sources)
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=is_package)

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self._sources[module.__name__], module.__name__, "exec"), module.__dict__)


def launch(sources: Dict[str, str], program: bytes) -> None:
    """Run the server, the keeper, a trial of confinement or the supervisor.

    `program` is the agent's own text, and is given only when it was started over a connection.
    """
    sys.meta_path.insert(0, MemoryImporter(sources))
    if program:
        importlib.import_module(PACKAGE + ".server").serve(program)
    elif sys.argv[1] == "--keep":
        _leave(importlib.import_module(PACKAGE + ".job.keeper").main(sys.argv[2:]))
    elif sys.argv[1] == "--try-confinement":
        sys.exit(importlib.import_module(PACKAGE + ".job.confinement").main(sys.argv[2:]))
    else:
        _leave(importlib.import_module(PACKAGE + ".job.supervisor").main(sys.argv[1:]))


def _leave(status: int) -> None:
    """Exit without Python's shutdown, which aborts if a thread wakes in an image with no libgcc."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)
