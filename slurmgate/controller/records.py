"""What this machine remembers of the runs it started, so that a bare `finalize` finds them."""

import contextlib
import hashlib
import json
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import attrs
from attrs import frozen

from slurmgate.model import codec
from slurmgate.model.clusters import ADDRESS_FIELDS, KINDS, PRIVATE, Cluster
from slurmgate.model.errors import InputError
from slurmgate.model.plan import Provenance
from slurmgate.model.serving import Question
from slurmgate.model.state import state_folder
from slurmgate.model.text import printable

FORMAT = 1
ACTIVE, ENDED, KEY_IN_USE = "active", "ended", "key_in_use"

_MAX_RECORD = 1 << 20


@frozen
class Origin:
    """Where a run was started from."""

    folder: str
    ci_job: str | None

    def is_near(self, other: "Origin") -> bool:
        """Whether one is a subfolder of the other, as after a person's cd."""
        outer, inner = sorted((Path(self.folder), Path(other.folder)))
        return self.ci_job is None and other.ci_job is None and inner.is_relative_to(outer)


@frozen(kw_only=True)
class LocalRecord:
    format: int = FORMAT
    run_key: str
    origin: Origin
    backend: str
    settings: dict[str, Any]
    output: str
    digest: str | None
    state: str = ACTIVE
    started_at: float
    provenance: Provenance | None = None  # of the plan with that digest
    lane_digest: str | None = None  # the full digest, if it is a lane
    seal: str | None = None  # the digest of the attestation that this machine wrote
    question: Question | None = None  # what `run --served` asked for

    @property
    def cluster(self) -> Cluster:
        kind = KINDS[self.backend]
        return kind(**{n: v for n, v in self.settings.items() if n in attrs.fields_dict(kind)})

    def has_route_of(self, cluster: Cluster) -> bool:
        """Whether the cluster is reached by the same config and host as this run was."""
        theirs = settings_of(cluster)
        return all(self.settings.get(n) == theirs.get(n) for n in ("ssh_config", "ssh_host"))

    def without_renewal(self) -> "LocalRecord":
        settings = {name: value for name, value in self.settings.items() if name != "ssh_renew"}
        return attrs.evolve(self, settings=settings)


def settings_of(cluster: Cluster) -> dict[str, Any]:
    """The cluster's settings as JSON values, with absolute paths and without credentials."""

    def plain(value: object) -> object:
        return value.total_seconds() if hasattr(value, "total_seconds") else os.fspath(value)  # type: ignore[call-overload]

    given = attrs.asdict(
        cluster, filter=lambda field, value: value is not None and field.metadata != PRIVATE
    )
    if "ssh_config" in given:
        given["ssh_config"] = os.path.abspath(given["ssh_config"])
    settings: dict[str, Any] = json.loads(json.dumps(given, default=plain))
    return settings


def _address(cluster: Cluster) -> list[object]:
    settings = settings_of(cluster)
    return [cluster.backend, *map(settings.get, ADDRESS_FIELDS)]


class Records:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or state_folder()

    def of_suites(self) -> "Records":
        """The records of lanes' suites are kept apart, since no command is about one suite."""
        return Records(self.folder / "suites")

    def default_output(self, key: str, cluster: Cluster, digest: str | None) -> Path:
        return self.folder / "evidence" / f"{key}-{_short_digest([_address(cluster), digest])[:6]}"

    def save(self, record: LocalRecord) -> None:
        path = self._path(record)
        temporary = path.with_name(f".{secrets.token_hex(8)}")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            temporary.touch(mode=0o600)
            temporary.write_text(codec.dumps(record, indent=2) + "\n")
            temporary.replace(path)
        except OSError as error:
            raise InputError(
                printable(f"The run cannot be recorded in {self.folder}: {error.strerror}. ")
                + "Set XDG_STATE_HOME to a folder that can be written."
            ) from None

    def find(
        self, key: str, origin: Origin, cluster: Cluster | None, output: Path | None
    ) -> LocalRecord | None:
        """The record that best matches, since one key may have been used from several places."""

        def closeness(record: LocalRecord) -> tuple[bool, bool, bool, float]:
            same_cluster = cluster is None or _address(record.cluster) == _address(cluster)
            return (
                record.output == str(output),
                same_cluster,
                record.origin == origin,
                record.started_at,
            )

        return max(self._read(f"{key}.*.json"), key=closeness, default=None)

    def current(
        self,
        origin: Origin,
        ended_among: Callable[[list[LocalRecord]], list[LocalRecord]] = lambda _: [],
    ) -> LocalRecord | None:
        """The one active run from this folder in this CI job, or else the latest.

        A record is active until its evidence is collected. So where the records leave a doubt,
        `ended_among` is asked which of the runs are over.
        """
        records = sorted(self._read("*.json"), key=lambda r: r.started_at)
        mine = [record for record in records if record.origin == origin]
        going = _still_active(records)
        own = [record for record in going if record.origin == origin]
        near = [record for record in going if record.origin.is_near(origin)]
        if len({record.run_key for record in own}) != 1:
            ended = ended_among(own + [record for record in near if record not in own])
            going = [record for record in going if record not in ended]
            mine = own or mine  # one whose evidence is still to be collected comes first
        active = {record.run_key: record for record in going if record.origin == origin}
        if len(active) > 1:
            raise InputError(
                f"Several runs from this folder are active: {', '.join(active)}. "
                "Name one with --run-key."
            )
        for record in () if active else going:
            if record.origin.is_near(origin):
                raise InputError(
                    printable(
                        f"The active run {record.run_key} was started from {record.origin.folder}, "
                        "not from this folder. Go there, or name a run with --run-key."
                    )
                )
        return next(iter(active.values()), mine[-1] if mine else None)

    def end(self, keys: Collection[str], cluster: Cluster) -> None:
        """Mark as ended the runs that gc removed, so that a bare command no longer picks them."""
        address = _address(cluster)
        gone = [r for r in self._read("*.json") if r.run_key in keys and r.state == ACTIVE]
        for record in gone:
            if _address(record.cluster) == address:
                self.save(attrs.evolve(record, state=ENDED))

    def unused_evidence(
        self, cluster: Cluster, removed_keys: Collection[str], older_than: float
    ) -> list[Path]:
        """Old default output folders, but for those of active runs and of other clusters."""
        address = _address(cluster)
        kept = {
            record.output
            for record in self._read("*.json")
            if _address(record.cluster) != address
            or (record.state == ACTIVE and record.run_key not in removed_keys)
        }
        unused = []
        for path in sorted((self.folder / "evidence").glob("*-" + "[0-9a-f]" * 6)):
            with contextlib.suppress(OSError):
                idle = time.time() - max(each.lstat().st_mtime for each in (path, *path.iterdir()))
                if os.path.abspath(path) not in kept and idle >= older_than:
                    unused.append(path)
        return unused

    def forget_ended(self, older_than: float) -> None:
        for record in self._read("*.json"):
            if record.state != ACTIVE and time.time() - record.started_at > older_than:
                self._path(record).unlink(missing_ok=True)
                suites = self.of_suites()
                for suite in suites._read(f"{record.run_key}.*.json") if record.lane_digest else ():
                    if Path(suite.output).is_relative_to(record.output):
                        suites._path(suite).unlink(missing_ok=True)

    def _read(self, pattern: str) -> Iterator[LocalRecord]:
        for path in (self.folder / "runs").glob(pattern):
            with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
                record = codec.loads(file.read(_MAX_RECORD), LocalRecord)
                if record.format == FORMAT and record.backend in KINDS:
                    yield record if _is_private(file.fileno()) else record.without_renewal()

    def _path(self, record: LocalRecord) -> Path:
        which = _short_digest([codec.plain(record.origin), record.output, record.digest])
        return self.folder / "runs" / f"{record.run_key}.{which}.json"


def _is_private(descriptor: int) -> bool:
    """Whether a record is as `save` leaves it. No other may name a command to run."""
    status = os.fstat(descriptor)
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _still_active(oldest_first: Iterable[LocalRecord]) -> list[LocalRecord]:
    """The active records. A run repeated into another output has two, and one seal ends both."""
    active: dict[str, list[LocalRecord]] = {}
    for record in oldest_first:
        run = _short_digest([record.run_key, record.digest, record.without_renewal().settings])
        if record.state == ACTIVE:
            active.setdefault(run, []).append(record)
        elif record.seal:
            active.pop(run, None)
    return [record for records in active.values() for record in records]


def _short_digest(values: list[object]) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]
