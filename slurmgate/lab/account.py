"""The Unix account that logs in and runs jobs: a temporary one under root, else the caller."""

import grp
import os
import pwd
import secrets
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

from attrs import frozen

from slurmgate.lab import processes
from slurmgate.lab.errors import LabUnavailableError, output_tail
from slurmgate.model.programs import child_environment

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
SHELL = "/bin/bash"

# Above the usual users, and inside the 65536 ids that a rootless container has.
_UIDS = range(40_000, 60_000)
_BUSY = (1, 10)  # the exit codes of useradd and userdel when another holds the lock
_TAKEN = (4, 9)


@frozen
class Account:
    name: str
    uid: int
    gid: int
    temporary: bool

    @property
    def popen_options(self) -> dict[str, Any]:
        """The `subprocess` arguments that start a program under this account."""
        return {"user": self.uid, "group": self.gid, "extra_groups": []} if self.temporary else {}

    def create(self, home: Path) -> bool:
        """Add the account to the system. False if another took its name or uid first."""
        # "*" matches no password. Unlike "!", it does not make sshd treat the account as locked.
        options = ["--system", "--user-group", "--no-create-home", "--no-log-init", "--password=*"]
        options += [f"--uid={self.uid}", f"--home-dir={home}", f"--shell={SHELL}"]
        options += ["--key", f"SYS_GID_MIN={self.gid}", "--key", f"SYS_GID_MAX={self.gid}"]
        return _edit_users("useradd", *options, self.name, tolerate=_TAKEN)

    def was_made_for(self, home: Path) -> bool:
        try:
            entry = pwd.getpwnam(self.name)
        except KeyError:
            return False
        return self.temporary and (entry.pw_uid, entry.pw_dir) == (self.uid, str(home))

    def remove(self) -> None:
        _edit_users("userdel", self.name)
        if any(group.gr_name == self.name for group in grp.getgrall()):
            _edit_users("groupdel", self.name)


def caller() -> Account:
    try:
        return Account(pwd.getpwuid(os.geteuid()).pw_name, os.geteuid(), os.getegid(), False)
    except KeyError:
        raise LabUnavailableError(
            f"Slurm needs a user name, and uid {os.geteuid()} has none. Add it to /etc/passwd."
        ) from None


def propose() -> Account:
    if os.geteuid() != 0:
        return caller()
    taken = {user.pw_uid for user in pwd.getpwall()} | {group.gr_gid for group in grp.getgrall()}
    taken |= {process.uid for process in processes.everything()}
    # At random, so that a lab does not inherit the stray files of the one before it.
    uid = secrets.choice([uid for uid in _UIDS if uid not in taken])
    return Account(f"lab{uid}", uid, uid, temporary=True)


def _edit_users(tool: str, *arguments: str, tolerate: tuple[int, ...] = ()) -> bool:
    program = shutil.which(tool, path=SYSTEM_PATH)
    if program is None:
        raise LabUnavailableError(
            f"As root the lab needs {tool}. Install passwd (or shadow-utils), or be another user."
        )
    deadline = time.monotonic() + 20
    while True:
        # Use a new session, so that Ctrl-C cannot stop it halfway through its edits.
        with subprocess.Popen(
            [program, *arguments],
            stderr=subprocess.PIPE,
            text=True,
            env=child_environment(),
            start_new_session=True,
        ) as editor:
            try:
                _, complaint = editor.communicate()
            finally:
                editor.wait()
        if editor.returncode == 0 or editor.returncode in tolerate:
            return editor.returncode == 0
        if editor.returncode not in _BUSY or time.monotonic() > deadline:
            raise LabUnavailableError(
                f"{tool} failed: {output_tail(complaint)}. Run the lab as an ordinary user."
            )
        time.sleep(0.1)
