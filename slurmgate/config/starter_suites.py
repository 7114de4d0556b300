"""Picks the suite that `init` writes: a recipe from `examples/`, fitted to the project."""

import contextlib
import json
import re
import shlex
from pathlib import Path

from slurmgate import shipped
from slurmgate.agent import globs

_PYTHON_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_REQUIREMENTS = (  # the first that exists is installed
    *("test-requirements.txt", "requirements-test.txt", "requirements/test.txt"),
    *("requirements/tests.txt", "requirements-dev.txt", "requirements/dev.txt", "requirements.txt"),
)
_REQUIREMENT_PATTERNS = ("*requirements*.txt", "requirements/*.txt")  # one may include another
_INSTALL_WANTED = "pip install --quiet --requirement wanted.txt\n"
_MAX_FILE = 1 << 20


def recipe_for(root: Path, tracked: list[str]) -> str | None:
    """The suite for a Python package or a CMake project. None for any other kind.

    `tracked` names the repository's files. They are read as text, and nothing is run.
    """
    packaging = re.search(r"(?m)^\[(project|build-system)\]", _text(root / "pyproject.toml"))
    if "setup.py" in tracked or (packaging and "pyproject.toml" in tracked):
        return _python(tracked)
    if "CMakeLists.txt" in tracked:
        return _cmake(root, tracked)
    return None


def _python(tracked: list[str]) -> str:
    recipe = shipped.example("suite-python.toml")
    key_files = [name for name in _PYTHON_FILES if name in tracked]
    if requirements := next((name for name in _REQUIREMENTS if name in tracked), None):
        key_files += [p for p in _REQUIREMENT_PATTERNS if any(globs.matches(p, f) for f in tracked)]
        name = shlex.quote(requirements)
        install = (
            f"sed -i -E '/^(-e +)?(\\.|file:)/d' {name}  # the lines that name the package itself\n"
            f"pip install --quiet --requirement {name}\n"
        )
        recipe = recipe.replace(_INSTALL_WANTED, _INSTALL_WANTED + install)
    return recipe.replace('key_files = ["pyproject.toml"]', f"key_files = {json.dumps(key_files)}")


def _cmake(root: Path, tracked: list[str]) -> str:
    recipe = shipped.example("suite-cmake.toml")
    scripts = (name for name in tracked if name.endswith(("CMakeLists.txt", ".cmake")))
    if any(re.search(r"(?im)^\s*find_package\s*\(\s*MPI\b", _text(root / n)) for n in scripts):
        return recipe
    return re.sub(r"(?m)^.*# for MPI\n| -DMPIEXEC_MAX_NUMPROCS=\S+", "", recipe)


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(_MAX_FILE)
    return ""
