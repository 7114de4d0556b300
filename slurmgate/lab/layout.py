"""The lab's folder: where things are, which folders are usable, and how it is removed."""

import contextlib
import os
import re
import stat
import tempfile
from pathlib import Path

from attrs import frozen

from slurmgate.agent import files
from slurmgate.model.errors import InputError

# Slurm makes sockets such as spool/n1/n1_12345678.4294967291, and the kernel allows 107 bytes.
MAX_PATH_BYTES = 70
# slurm.conf, PATH and LD_PRELOAD have no way to quote anything else.
PLAIN_PATH = re.compile(r"[\w./+@-]+")

_FOLDERS = {
    "run": 0o700,
    "bin": 0o755,
    "db": 0o700,
    "etc": 0o755,
    "home": 0o700,
    "log": 0o700,
    "munge": 0o710,
    "programs": 0o755,
    "spool": 0o755,
    "ssh": 0o700,
    "sshd": 0o700,
    "state": 0o700,
    "tmp": 0o700,
}


@frozen
class Layout:
    root: Path

    @property
    def record(self) -> Path:
        return self.root / "lab.json"

    @property
    def home(self) -> Path:
        return self.root / "home"

    @property
    def shims(self) -> Path:
        return self.root / "bin"

    @property
    def programs(self) -> Path:
        return self.root / "programs"

    @property
    def slurm_conf(self) -> Path:
        return self.root / "etc/slurm.conf"

    @property
    def munge_socket(self) -> Path:
        return self.root / "munge/socket"

    @property
    def database_socket(self) -> Path:
        return self.root / "db/socket"

    @property
    def keeper_socket(self) -> Path:
        return self.root / "run/keeper"

    def ssh(self, name: str) -> Path:
        return self.root / "ssh" / name

    def log(self, daemon: str) -> Path:
        return self.root / f"log/{daemon}.out"

    def pid_file(self, daemon: str) -> Path:
        return self.root / f"run/{daemon}.process"

    def create(self) -> None:
        self.root.chmod(0o755)
        for name, mode in _FOLDERS.items():
            make_folder(self.root / name, mode)

    def hand_over(self, uid: int, gid: int) -> None:
        """Give the account its folders. It is the only other user who can reach munge, and so
        Slurm.
        """
        for path in (self.home, self.root / "tmp", self.root / "sshd"):
            os.chown(path, uid, gid)
        for path in (self.root / "sshd").iterdir():
            os.chown(path, uid, gid)
        os.chown(self.munge_socket.parent, -1, gid)

    def remove(self, earlier_mode: int | None) -> None:
        """Remove what the lab made. The record goes last, so an interrupted removal can resume."""
        for name in _FOLDERS:
            _remove_tree(self.root / name)
        self.record.unlink(missing_ok=True)
        if earlier_mode is not None:
            self.root.chmod(earlier_mode)
        elif not any(self.root.iterdir()):
            self.root.rmdir()


def choose(directory: Path | None) -> Layout:
    """Check the caller's folder, or name a new one. Nothing is made yet."""
    if directory is None:
        name = f"slurmgate-lab-{os.urandom(5).hex()}"
        with contextlib.suppress(InputError):
            return choose(Path(tempfile.gettempdir(), name))
        return choose(Path("/tmp", name))
    root = Path(os.path.realpath(directory))
    if problem := _problem_with(root):
        raise InputError(
            f"The lab cannot live in {str(root)[:200]!r}: {problem}. "
            "Name a new folder such as /tmp/my-lab, or none."
        )
    if (root / "lab.json").exists():
        raise InputError(f"There is already a lab in {root}. Take it down, or name another folder.")
    return Layout(root)


def _problem_with(root: Path) -> str | None:
    if len(os.fsencode(root)) > MAX_PATH_BYTES:
        return f"the path is over {MAX_PATH_BYTES} bytes, too long for Slurm's sockets"
    if not PLAIN_PATH.fullmatch(str(root)):
        return "Slurm's config takes only letters, digits and ./+@-_ in a path, and no spaces"
    if not os.path.isdir(root.parent):
        return f"there is no folder {root.parent}"
    if os.geteuid() == 0:
        for parent in root.parents:
            if not parent.stat().st_mode & stat.S_IXOTH:
                return f"the lab's unprivileged account could not enter {parent}"
    if not os.path.lexists(root):
        return None if os.access(root.parent, os.W_OK) else f"{root.parent} is not writable"
    if not os.path.isdir(root) or root.stat().st_uid != os.geteuid():
        return "it is not a folder of yours"
    if any(root.iterdir()) and not (root / "lab.json").exists():
        return "it is not empty"
    return None


def make_folder(path: Path, mode: int) -> None:
    path.mkdir(mode, exist_ok=True)
    path.chmod(mode)  # whatever the umask


def write(path: Path, text: str, mode: int = 0o644) -> None:
    with open(path, "w", encoding="utf-8", opener=lambda p, flags: os.open(p, flags, mode)) as file:
        os.fchmod(file.fileno(), mode)
        file.write(text)


def _remove_tree(top: Path) -> None:
    """Remove a tree, even one that a job made very deep or unreadable."""
    files.remove(files.wire(str(top)))
    if top.exists():
        top.rmdir()  # raises the error that explains why it is still there
