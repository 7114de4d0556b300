"""lab.json: what a process needs to use or take down a lab that another process started."""

import os

import attrs
from attrs import frozen

from slurmgate.lab.account import Account
from slurmgate.lab.layout import Layout, write
from slurmgate.lab.network import Ports
from slurmgate.model import codec
from slurmgate.model.errors import InputError
from slurmgate.model.text import decode

FORMAT = 1
MAX_BYTES = 1 << 20


@frozen
class Daemon:
    argv: list[str]
    environment: dict[str, str] = attrs.Factory(dict)
    port: int | None = None  # it is up once it listens here...
    socket: str | None = None  # ...or here
    unprivileged: bool = False


@frozen
class Record:
    token: str  # tells this lab from an earlier or later one in the same folder
    born: int  # no process of the lab is older
    account: Account
    ports: Ports
    earlier_mode: int | None  # of the folder, if the caller made it
    daemons: dict[str, Daemon] = attrs.Factory(dict)
    format: int = FORMAT

    def save(self, layout: Layout) -> None:
        draft = layout.root / "run/lab.json"
        write(draft, codec.dumps(self, indent=1), 0o600)
        draft.replace(layout.record)

    @classmethod
    def load(cls, layout: Layout) -> "Record":
        path = layout.record
        try:
            with open(path, "rb", opener=lambda p, f: os.open(p, f | os.O_NONBLOCK)) as file:
                status = os.fstat(file.fileno())
                # The record names programs to start and an account to remove.
                if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                    raise PermissionError
                data = file.read(MAX_BYTES + 1) or b""
        except PermissionError:
            raise InputError(
                f"{path} is not yours alone. Use the lab as the user who brought it up."
            ) from None
        except OSError:
            raise InputError(
                f"There is no lab in {layout.root}. Check the folder, or bring a lab up."
            ) from None
        try:
            record = codec.loads(decode(data, str(path), MAX_BYTES), cls)
            if record.format != FORMAT:
                raise ValueError
            return record
        except ValueError:
            raise InputError(
                f"{path} is not a lab record of format {FORMAT}. "
                "Use the version of slurmgate that brought the lab up."
            ) from None
