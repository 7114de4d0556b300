"""Turn a failure's dotted name back into pytest's node id. Pure.

pytest's default report has `tests.test_a.TestB` for `tests/test_a.py::TestB`. Only the commit's
files can tell where the path ends, and which of its dots were slashes.
"""

import posixpath
from collections.abc import Iterable

from slurmgate.evidence.tally import MAX_NAME


class NodeIds:
    def __init__(self, paths: Iterable[str], workdir: str | None) -> None:
        """`paths` are from the tree's root. The ids are from `workdir`, where the command ran."""
        self._workdir = workdir or ""
        self._by_last_word: dict[str, list[str]] = {}
        for path in paths:
            if path.endswith(".py"):
                self._by_last_word.setdefault(_dotted(path).rpartition(".")[2], []).append(path)

    def of(self, name: str) -> str | None:
        """The id for a `Failure.name`. None unless it names a test in exactly one of the files."""
        address, bracket, parameters = name.partition("[")
        if len(name) >= MAX_NAME:  # it was cut, so name the test with all of its parameters
            if not bracket:
                return None
            bracket = parameters = ""
        words = address.split(".")
        for count in range(len(words), 0, -1):
            path = self._file(words[:count])
            inside = _inside(path, words[count:]) if path else None
            if path and inside is not None:
                relative = posixpath.relpath(f"/{path}", f"/{self._workdir}")
                start = "./" if relative.startswith(("-", "@")) else ""  # or it is an option
                return "::".join([start + relative, *inside]) + bracket + parameters
        return None

    def _file(self, words: list[str]) -> str | None:
        """Find a module. Its name begins at pytest's rootdir, which the report does not give."""
        module = ".".join(words)
        found = [
            (path[: -len(f"{module}.py")], path)
            for path in self._by_last_word.get(words[-1], ())
            if f".{_dotted(path)}".endswith(f".{module}")
        ]
        found = [(root, path) for root, path in found if root[-1:] in ("", "/")]
        here = f"{self._workdir}/".lstrip("/")
        found = [(root, path) for root, path in found if path.startswith(here)] or found
        if above := [root for root, _ in found if here.startswith(root)]:
            found = [(root, path) for root, path in found if root == max(above, key=len)]
        return found[0][1] if len(found) == 1 else None


def _inside(path: str, words: list[str]) -> list[str] | None:
    """The parts of an id after its file. None if the name looks like another runner's."""
    stem = posixpath.basename(path).removesuffix(".py")
    if not all(word.isidentifier() for word in words):
        return None
    if "test" in stem or (words and words[-1].startswith("test")):
        return words
    return [".".join(words)] if stem in words else None  # a doctest repeats its module


def _dotted(path: str) -> str:
    return path.removesuffix(".py").replace("/", ".")
