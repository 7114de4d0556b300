"""A per-user store of unpacked programs. An entry is either complete or absent."""

import fcntl
import os
import pwd
import shutil
import stat
from collections.abc import Callable
from pathlib import Path

from slurmgate.lab.errors import LabUnavailableError
from slurmgate.lab.layout import PLAIN_PATH, make_folder


def location() -> Path:
    uid = os.geteuid()
    # Not in root's home, which the lab's account cannot enter.
    parent = Path("/var/cache") if uid == 0 else Path(pwd.getpwuid(uid).pw_dir, ".cache")
    writable = os.access(parent if os.path.isdir(parent) else parent.parent, os.W_OK)
    if writable and PLAIN_PATH.fullmatch(str(parent)):
        parent.mkdir(0o700, exist_ok=True)
        return parent / "slurmgate-lab"
    return Path(f"/var/tmp/slurmgate-lab-{uid}")


def entry(store: Path, name: str, build: Callable[[Path, Path], Path]) -> Path:
    """Return the named entry. If it is missing, `build(scratch, final)` makes it."""
    require_private(store)
    final = store / name
    if final.exists():
        return final
    with open(store / f"{name}.lock", "w", opener=lambda p, f: os.open(p, f, 0o600)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not final.exists():
            scratch = store / f"{name}.partial"
            shutil.rmtree(scratch, ignore_errors=True)  # left by a builder that was killed
            make_folder(scratch, 0o755)
            try:
                build(scratch, final).rename(final)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return final


def require_private(store: Path) -> None:
    if not os.path.lexists(store):
        make_folder(store, 0o755)
    status = store.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise LabUnavailableError(
            f"Programs in {store} are not run, because another user could change them. "
            "Remove it, and the lab will make it again."
        )
