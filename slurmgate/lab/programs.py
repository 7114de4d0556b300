"""Find the lab's programs on this machine, or else fetch Debian's packages."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from attrs import frozen

from slurmgate.lab import debian
from slurmgate.lab.account import SYSTEM_PATH
from slurmgate.lab.errors import LabUnavailableError

CLIENTS = (
    *("sbatch", "srun", "salloc", "sattach", "sbcast", "scancel", "scontrol"),
    *("sinfo", "squeue", "sprio", "sdiag", "sacct", "sacctmgr", "sshare", "sstat"),
)


@frozen
class _Bundle:
    """Programs that must share a version, so they are either all installed or all fetched."""

    programs: tuple[str, ...]
    packages: tuple[str, ...]


_SLURM = _Bundle(
    ("slurmctld", "slurmd", "slurmstepd", *CLIENTS),
    ("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins"),
)
_SLURM_WITH_ACCOUNTING = _Bundle(
    (*_SLURM.programs, "slurmdbd"), (*_SLURM.packages, "slurmdbd", "slurm-wlm-mysql-plugin")
)
_MUNGE = _Bundle(("munged",), ("munge",))
_OPENSSH = _Bundle(("sshd", "ssh", "ssh-keygen"), ("openssh-server", "openssh-client"))
_BUBBLEWRAP = _Bundle(("bwrap",), ("bubblewrap",))
_MARIADB = _Bundle(("mariadbd",), ("mariadb-server-core",))
_PYTHON = _Bundle(("python3",), ("python3",))  # the account may be unable to reach our own Python
# sshd has the first two since OpenSSH 9.8 and 10.0, and Debian's Slurm the last since trixie.
_IF_PRESENT = ("sshd-session", "sshd-auth", "scrontab")


@frozen
class LabPrograms:
    paths: dict[str, Path]
    plugin_dir: Path | None  # None where Slurm is installed and knows it
    nss_wrapper: Path | None


def locate(
    *, accounting: bool, release: str | None, nss_wrapper: bool, progress: Callable[[str], None]
) -> LabPrograms:
    slurm = _SLURM_WITH_ACCOUNTING if accounting else _SLURM
    bundles = [_MUNGE, _OPENSSH, _PYTHON, _BUBBLEWRAP]
    bundles += [_MARIADB] if accounting else []
    bundles += [] if release else [slurm]
    paths: dict[str, Path] = {}
    missing = []
    for bundle in bundles:
        found = {name: shutil.which(name, path=SYSTEM_PATH) for name in bundle.programs}
        if all(found.values()):
            paths |= {name: Path(path) for name, path in found.items() if path}
        else:
            missing.append(bundle)
    library = _find_nss_wrapper(Path("/"))
    if library is None and (nss_wrapper or missing):
        missing.append(_Bundle((), ("libnss-wrapper",)))

    plugin_dir = None
    for wanted, source in ((missing, None), ([slurm] if release else [], release)):
        if wanted:
            tree, fetched = _fetch(wanted, source, progress)
            paths |= fetched
            library = library or _find_nss_wrapper(tree)
            if slurm in wanted:
                plugin_dir = next(tree.glob("usr/lib/*/slurm-wlm"))
    return LabPrograms(paths, plugin_dir, library)


def _fetch(
    bundles: list[_Bundle], release: str | None, progress: Callable[[str], None]
) -> tuple[Path, dict[str, Path]]:
    packages = [package for bundle in bundles for package in bundle.packages]
    required = [name for bundle in bundles for name in bundle.programs]
    names = [*required, *_IF_PRESENT]
    try:
        tree = debian.fetch(packages, names, release, progress)
        paths = {name: path for name in names if (path := debian.find_program(tree, name))}
        if absent := [name for name in required if name not in paths]:
            raise debian.FetchError(f"{tree} lacks {', '.join(absent)}; remove it if it is damaged")
    except debian.FetchError as error:
        fix = (
            "Name a current Debian release, on a Debian machine, or name none."
            if release
            else f"Install {' '.join(packages)}, or what your system calls them."
        )
        raise LabUnavailableError(f"The lab cannot fetch its programs: {error}. {fix}") from None
    return tree, paths


def _find_nss_wrapper(root: Path) -> Path | None:
    patterns = (f"usr/{folder}/libnss_wrapper.so" for folder in ("lib/*-linux-*", "lib64", "lib"))
    found = (path for pattern in patterns for path in root.glob(pattern))
    return next((path for path in found if os.access(path, os.R_OK)), None)
