"""Read the commits behind a commit, and the tags that point at them, each hashed again."""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

from slurmgate.agent.gitformats import packed
from slurmgate.model.errors import RefusedError
from slurmgate.model.text import size_text
from slurmgate.source.git import Git
from slurmgate.source.names import Algorithm, algorithm_of
from slurmgate.source.objects import ObjectReader, damaged, parse_commit, requests
from slurmgate.source.refs import tags_of
from slurmgate.source.repository import Repository

# Submodules count towards both.
MAX_OBJECTS = 250_000
MAX_BYTES = 256 << 20
# How many generations of commits share a pack.
_OLD_SPAN, _NEW_SPAN = 4096, 128
_TAG_TARGET = re.compile(rb"object ([0-9a-f]{40}|[0-9a-f]{64})\ntype ([a-z]+)\n")

Objects = dict[str, bytes]  # by id, encoded for a pack


class Budget:
    """How much more may go into the `.git` folders of one tree."""

    def __init__(self) -> None:
        self._objects, self._bytes = MAX_OBJECTS, MAX_BYTES

    def pack(self, kind: str, body: bytes) -> bytes:
        self._objects -= kind in ("commit", "tag")
        self._bytes -= len(body)
        if self._objects < 0 or self._bytes < 0:
            raise RefusedError(
                f"The history has more than {MAX_OBJECTS:,} commits and tags, or more than "
                f"{size_text(MAX_BYTES)} of them, which is past the limit for `git = true`. "
                "Remove that key and pass the version in a variable, such as "
                "SETUPTOOLS_SCM_PRETEND_VERSION."
            )
        return packed(kind, body)


class History(NamedTuple):
    commits: Objects
    parents: dict[str, list[str]]

    def cut_at(self) -> list[str]:
        """The commits with a parent that no repository had."""
        return sorted(c for c, of in self.parents.items() if any(p not in self.commits for p in of))

    def packs(self) -> list[Objects]:
        """Group the commits by distance from the root, so that new ones leave old packs alone."""
        generations = self._generations()
        recent = max(generations.values()) // _OLD_SPAN * _OLD_SPAN
        groups: dict[int, Objects] = defaultdict(dict)
        for oid, generation in generations.items():
            span = _OLD_SPAN if generation < recent else _NEW_SPAN
            groups[generation // span * span][oid] = self.commits[oid]
        return list(groups.values())

    def _generations(self) -> dict[str, int]:
        found: dict[str, int] = {}
        pending = list(self.commits)
        while pending:
            parents = [p for p in self.parents[pending[-1]] if p in self.commits]
            if unknown := [parent for parent in parents if parent not in found]:
                pending += unknown
            else:
                found[pending.pop()] = max((found[parent] + 1 for parent in parents), default=0)
        return found


def read_history(readers: Sequence[ObjectReader], head: str, budget: Budget) -> History:
    """Follow the parents of `head`. Hashes link them, so any repository may supply a commit."""
    history, wanted = History({}, {}), {head}

    def take(reader: ObjectReader, oids: Sequence[str]) -> None:
        for oid, body in zip(oids, reader.read_all(oids, "commit"), strict=True):
            if body is not None and oid in wanted:
                history.commits[oid] = budget.pack("commit", body)
                history.parents[oid] = parents = parse_commit(reader.repository, oid, body).parents
                wanted.remove(oid)
                wanted.update(parent for parent in parents if parent not in history.commits)

    # Asking for one commit at a time is slow, so git says which to read ahead. Its word adds none.
    for reader in (*readers, readers[0]):
        if wanted:
            hint = _likely_history(reader.repository, sorted(wanted))
            take(reader, [oid for oid in hint if oid not in history.commits])
    absent: set[str] = set()
    while oids := sorted(wanted - absent):
        for reader in readers:
            take(reader, oids)
        absent |= wanted.intersection(oids)
    return history


def _likely_history(repository: Repository, tips: Sequence[str]) -> list[str]:
    """List commits, each after a child of it. The list ends early in a shallow clone."""
    command = ("rev-list", f"--max-count={MAX_OBJECTS + 1}", "--ignore-missing", "--stdin")
    with Git(repository.objects, algorithm_of(tips[0]), *command) as git:
        git.send_all(requests(tips))
        return git.output.read().decode().split("\n")[:-1]


class Tags(NamedTuple):
    refs: dict[bytes, str]
    objects: Objects


def read_tags(
    repository: Repository, algorithm: Algorithm, commits: Container[str], budget: Budget
) -> Tags:
    """Return the tags that lead to one of `commits`. No other can name or describe them."""
    tags, refs = Tags({}, {}), tags_of(repository)
    annotated = _annotated(repository, algorithm, [o for o in refs.values() if o not in commits])
    with ObjectReader(repository, algorithm) as reader:
        for name, oid in refs.items():
            chain, target, is_tag = {}, oid, oid in annotated
            while is_tag:
                body = reader.read(target, "tag")
                if body is None or not (start := _TAG_TARGET.match(body)):
                    raise damaged(repository, f"Tag {target}")
                chain[target] = body
                target, is_tag = start[1].decode(), start[2] == b"tag"
            if target in commits:
                tags.refs[name] = oid
                tags.objects.update({o: budget.pack("tag", body) for o, body in chain.items()})
    return tags


def _annotated(repository: Repository, algorithm: Algorithm, oids: Sequence[str]) -> set[str]:
    """Pick the tag objects. A lost one is refused, since the version would change without it."""
    if not oids:
        return set()
    command = ("cat-file", "--buffer", "--batch-check=%(objecttype)")
    with Git(repository.objects, algorithm, *command) as git:
        git.send_all(requests(oids))
        kinds = git.output.read().split(b"\n")
    # The last "line" is empty, and takes the place of the answer that git died on.
    for oid, kind in zip(oids, kinds, strict=False):
        if kind not in (b"tag", b"commit", b"tree", b"blob"):
            raise damaged(repository, f"The tagged object {oid}")
    return {oid for oid, kind in zip(oids, kinds, strict=False) if kind == b"tag"}
