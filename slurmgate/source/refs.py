"""Resolve a ref by its exact name, so that no tag or local branch can stand in for it."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from slurmgate.model.errors import InputError
from slurmgate.source.git import Git
from slurmgate.source.names import OBJECT_ID, Algorithm, is_ref_name, shown
from slurmgate.source.repository import Repository, open_regular, read_start, unreadable

MAX_SYMBOLIC_DEPTH = 5
_SYMBOLIC = "ref:"
_TAGS = "refs/tags/"


def head_of(repository: Repository) -> str:
    if head := resolve(repository, "HEAD"):
        return head
    raise InputError(
        f"{shown(repository.root)} has no commit checked out. Commit something first, or run what "
        "is on disk with --worktree."
    )


def resolve(repository: Repository, name: str) -> str | None:
    """The object id that `HEAD` or `refs/...` names, or None if there is no such ref."""
    for _ in range(MAX_SYMBOLIC_DEPTH):
        home = repository.git_dir if name == "HEAD" else repository.common_dir
        if os.path.isdir(home / "reftable"):
            value = _from_reftable(repository, home / "reftable", name)
        else:
            value = _from_files(home, name)
        if value is None or OBJECT_ID.fullmatch(value):
            return value
        target = value.removeprefix(_SYMBOLIC).strip()
        if not (value.startswith(_SYMBOLIC) and target.startswith("refs/") and is_ref_name(target)):
            break
        name = target
    raise InputError(
        f"The ref {shown(name)} in {shown(repository.root)} is damaged. Clone the repository again."
    )


def tags_of(repository: Repository) -> dict[bytes, str]:
    """The object id of every tag, by its full name. Like git, this passes over invalid names."""
    home = repository.common_dir
    if os.path.isdir(home / "reftable"):
        with _reftable_reader(repository, home / "reftable") as ask:
            lines = (ask("show-ref", "--tags") or "").split("\n")
        loose = []
    else:
        # Loose ones first: `git pack-refs` writes the packed file before it removes them.
        loose = [(name, resolve(repository, name)) for name in _loose_tags(home)]
        with open_regular(home / "packed-refs") or contextlib.nullcontext(()) as packed:
            lines = [os.fsdecode(line).rstrip("\n") for line in packed if b" refs/tags/" in line]
    tags = {name: oid for oid, _, name in (line.partition(" ") for line in lines)}
    tags |= {name: oid for name, oid in loose if oid}
    return {
        os.fsencode(name): oid
        for name, oid in tags.items()
        if name.startswith(_TAGS) and is_ref_name(name) and OBJECT_ID.fullmatch(oid)
    }


def _loose_tags(home: Path) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise unreadable(Path(error.filename), error)

    for folder, _, names in os.walk(home / _TAGS, onerror=refuse):
        yield from filter(is_ref_name, (str(Path(folder, n).relative_to(home)) for n in names))


def _from_files(home: Path, name: str) -> str | None:
    if (loose := read_start(home / name)) is not None:
        return os.fsdecode(loose.strip())
    if (packed := open_regular(home / "packed-refs")) is None:
        return None
    ending = b" " + os.fsencode(name) + b"\n"
    with packed:
        for line in packed:
            if line.endswith(ending):
                return os.fsdecode(line.removesuffix(ending))
    return None


def _from_reftable(repository: Repository, tables: Path, name: str) -> str | None:
    with _reftable_reader(repository, tables) as ask:
        if target := ask("symbolic-ref", "--no-recurse", name):
            return _SYMBOLIC + target
        return ask("show-ref", "--verify", "--hash", name)


@contextlib.contextmanager
def _reftable_reader(repository: Repository, tables: Path) -> Iterator[Callable[..., str | None]]:
    """Let git answer in a temporary git directory that has only the checkout's tables."""
    algorithm = _reftable_algorithm(tables)
    with tempfile.TemporaryDirectory(prefix="slurmgate-refs-") as folder:
        git_dir = Path(folder)
        (git_dir / "reftable").symlink_to(tables)
        (git_dir / "refs").mkdir()
        (git_dir / "HEAD").write_text("ref: refs/heads/.invalid\n")
        (git_dir / "config").write_text(
            "[core]\nrepositoryFormatVersion = 1\nbare = true\n"
            f"[extensions]\nrefStorage = reftable\nobjectFormat = {algorithm}\n"
        )

        def ask(*arguments: str) -> str | None:
            variables = {"GIT_DIR": folder}
            with Git(repository.objects, algorithm, *arguments, environment=variables) as git:
                answer = git.finish(b"", seconds=60)
            return os.fsdecode(answer.strip()) if answer else None

        if not ask("rev-parse", "--git-dir"):
            raise InputError(
                f"{shown(repository.root)} keeps its refs in the reftable format, which this git "
                "cannot read. Install git 2.45 or later."
            )
        yield ask


def _reftable_algorithm(tables: Path) -> Algorithm:
    first, _, _ = (read_start(tables / "tables.list") or b"").partition(b"\n")
    header = read_start(tables / os.fsdecode(first.replace(b"\0", b"")), 28) or b""
    return "sha256" if header[24:] == b"s256" else "sha1"
