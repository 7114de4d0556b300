"""The files that `serve` keeps on the login node. The runs themselves are in the remote root.

STATE/serve.env             the account's own variables, written by its owner
STATE/requests/DAY.jsonl    every client's requests, and how each ended
STATE/clients/NAME-DIGEST/  0700, one for each client of a repository
    lock                    held while a run takes a place
    runs/KEY.json           what the key runs, and the tip whose config it runs with
    active/KEY              present while the run may be active
    attended/KEY.ID         touched by each connection that may start a job of the run
    work/*/                 the evidence of one connection, until that ends
"""

import contextlib
import hashlib
import json
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
from attrs import frozen

from slurmgate.mirror import take_lock
from slurmgate.model import codec
from slurmgate.model.approval import Approval
from slurmgate.model.clusters import Cluster, Slurm
from slurmgate.model.errors import InfrastructureError
from slurmgate.model.serving import MAX_REQUEST, Question
from slurmgate.model.state import age, state_folder
from slurmgate.model.text import printable

FORMAT = 1

_ATTENDED = 60.0  # a connection touches its files every few seconds
_KEEP_WORK = 3600.0
_KEEP_RECORDS = 90 * 86400.0
_LOCK_WAIT = 300.0


@frozen(kw_only=True)
class Entry:
    format: int = FORMAT
    question: Question
    tip: str
    settings: dict[str, Any]
    approval: Approval | None = None

    @property
    def cluster(self) -> Cluster:
        return Slurm(**{n: v for n, v in self.settings.items() if n in attrs.fields_dict(Slurm)})


class Ledger:
    def __init__(self, state: str | None, repository: str, client: str) -> None:
        self.state = Path(os.path.abspath(os.path.expanduser(state))) if state else state_folder()
        self._client, self._repository = client, repository
        self._folder = self.state / "clients" / f"{client}-{_digest(repository, client)[:8]}"
        self._connection = secrets.token_hex(4)
        self._run: dict[str, Any] = {}  # what this connection has started or joined
        self._work: Path | None = None
        self._attended: Path | None = None

    def key_on_cluster(self, key: str) -> str:
        """The digest keeps clients apart. The rest is for whoever reads squeue."""
        return f"{self._client[:16]}-{key[:32]}-{_digest(self._repository, self._client, key)[:24]}"

    def log(self, **facts: str | int) -> bool:
        """Add a line to the request log. Returns False if it cannot be written."""
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        line = {"format": FORMAT, "time": now, "client": self._client, "id": self._connection}
        line |= self._run
        line |= {n: v[:MAX_REQUEST] if isinstance(v, str) else v for n, v in facts.items()}
        try:
            path = self._made(self.state / "requests") / f"{now[:10]}.jsonl"
            with open(path, "a", opener=_private) as file:
                file.write(json.dumps(line) + "\n")
        except OSError:
            return False
        return True

    # The client's runs.

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        with self._using(), open(self._made(self._folder) / "lock", "ab") as file:
            take_lock(file.fileno(), _LOCK_WAIT, "Another request of this client")
            yield

    def read(self, key: str) -> Entry | None:
        path = self._folder / "runs" / f"{key}.json"
        try:
            entry = codec.loads(path.read_bytes(), Entry)
            if entry.format != FORMAT:
                raise ValueError(f"it has format {entry.format}")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            raise InfrastructureError(printable(f"{path} cannot be read: {error}.")) from None
        return entry

    def write(self, key: str, entry: Entry) -> None:
        """Store the entry, and count its run as active and attended by this connection."""
        draft = self._made(self._folder / "runs") / f".{self._connection}"
        draft.write_text(codec.dumps(entry, indent=2) + "\n")
        draft.replace(draft.with_name(f"{key}.json"))
        (self._made(self._folder / "active") / key).touch()
        self._attended = self._made(self._folder / "attended") / f"{key}.{self._connection}"
        self._attended.touch()
        self._run = {"run_key": key, **codec.plain(entry.question)}

    def active(self) -> list[str]:
        return sorted(path.name for path in (self._folder / "active").glob("*"))

    def is_attended(self, key: str) -> bool:
        return any(age(path) < _ATTENDED for path in self._folder.glob(f"attended/{key}.*"))

    def release(self, key: str) -> None:
        (self._folder / "active" / key).unlink(missing_ok=True)

    # This connection.

    def work_folder(self) -> Path:
        if self._work is None:
            try:
                self._work = Path(tempfile.mkdtemp(dir=self._made(self._folder / "work")))
            except OSError:  # a full disk must not keep a job from being cancelled
                self._work = Path(tempfile.mkdtemp(prefix="slurmgate-"))
        return self._work

    def own_files(self) -> list[Path]:
        return [path for path in (self._attended, self._work) if path]

    def touch(self) -> None:
        """Show that this connection lives."""
        for path in self.own_files():
            with contextlib.suppress(OSError):
                os.utime(path)

    def close(self) -> None:
        """Remove this connection's files, those that a killed one left, and old records."""
        with contextlib.suppress(OSError):
            for folder in self._folder.glob("work/*"):
                if age(folder) > _KEEP_WORK:
                    shutil.rmtree(folder, ignore_errors=True)
            self._remove_old_records()
        if self._work:
            shutil.rmtree(self._work, ignore_errors=True)
        if self._attended:
            with contextlib.suppress(OSError):
                self._attended.unlink()

    def _remove_old_records(self) -> None:
        swept = self._folder / "swept"
        if age(swept) > 86400:
            swept.touch()
            active = self.active()
            own = (*self._folder.glob("runs/*"), *self._folder.glob("attended/*"))
            for path in (*own, *self.state.glob("requests/*.jsonl")):
                if age(path) > _KEEP_RECORDS and path.stem not in active:
                    path.unlink(missing_ok=True)

    def _made(self, folder: Path) -> Path:
        self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.state
        for name in folder.relative_to(self.state).parts:
            (path := path / name).mkdir(mode=0o700, exist_ok=True)
        return path

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InfrastructureError(
                printable(f"serve cannot keep its files in {self.state}: {error.strerror}. ")
                + "Give --state a folder that has room and allows file locks."
            ) from None


def _digest(*names: str) -> str:
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
