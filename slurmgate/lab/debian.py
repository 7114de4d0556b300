"""Debian's packages, downloaded by apt and made to run from a folder. Nothing is installed."""

import contextlib
import hashlib
import os
import platform
import re
import shutil
import stat
import subprocess
from collections.abc import Callable, Collection
from pathlib import Path

from attrs import frozen

from slurmgate.lab import cache
from slurmgate.lab.account import SYSTEM_PATH
from slurmgate.lab.errors import output_tail
from slurmgate.lab.layout import make_folder
from slurmgate.model.programs import child_environment

_RECIPE = 1  # raise this when unpacked trees change, so that older ones are not used
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_HOOKS = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success", "Post-Invoke-Stats")


class FetchError(Exception):
    """The packages could not be fetched. The caller adds what to install instead."""


def fetch(
    packages: Collection[str],
    programs: Collection[str],
    release: str | None,
    progress: Callable[[str], None],
) -> Path:
    """Unpack the packages and their missing dependencies into a tree where `programs` run.

    For a release other than this machine's, that includes every dependency, even the C library.
    """
    if not shutil.which("apt-get", path=SYSTEM_PATH):
        raise FetchError("there is no apt-get here")

    def build(scratch: Path, final: Path) -> Path:
        progress(f"Fetching {release or 'this system'}'s packages into {final.parent}, once")
        apt = _Apt.prepare(scratch / "apt")
        if release:
            apt = _Apt.prepare(scratch / "apt-release", f"{apt.mirror()} {release} main")
        make_folder(scratch / "private", 0o700)  # until the set-uid bits are gone
        tree = scratch / "private/tree"
        for archive in apt.download([*packages, "patchelf"]):
            _call("dpkg-deb", "--extract", archive, tree)
        _drop_privileges(tree)
        _relocate(tree, final, programs, own_loader=release is not None)
        return tree

    try:
        system = platform.freedesktop_os_release()
        wanted = (_RECIPE, system["ID"], platform.machine(), sorted(packages), sorted(programs))
        digest = hashlib.sha256(repr(wanted).encode()).hexdigest()[:12]
        name = f"only-{release}" if release else system.get("VERSION_CODENAME", "rolling")
        return cache.entry(cache.location(), f"{name}-{digest}", build)
    except OSError as error:
        raise FetchError(str(error)) from None


def find_program(tree: Path, name: str) -> Path | None:
    places = (tree / folder / name for folder in ("usr/bin", "usr/sbin", "usr/lib/openssh"))
    return next((path for path in places if path.exists()), None)


@frozen
class _Apt:
    """apt with the machine's mirrors, keys and proxy, but with its own state and no hooks."""

    folder: Path
    update_output: str

    @classmethod
    def prepare(cls, folder: Path, only_source: str | None = None) -> "_Apt":
        for name in ("", "lists", "lists/partial", "debs", "empty"):
            make_folder(folder / name, 0o755)
        settings = {
            "Dir::State::Lists": folder / "lists",
            "Dir::Cache": folder,
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "Dir::Log": folder,
            "Debug::NoLocking": "true",
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
            "APT::Install-Recommends": "false",
        }
        if only_source:
            (folder / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {only_source}\n")
            (folder / "status").touch()
            settings |= {
                "Dir::Etc::SourceList": folder / "sources.list",
                "Dir::Etc::SourceParts": folder / "empty",
                "Dir::State::status": folder / "status",
                "APT::Default-Release": "",
            }
        lines = [f'{key} "{value}";' for key, value in settings.items()]
        lines += [f"#clear APT::Update::{hook};" for hook in _HOOKS] + ["#clear AptCli::Hooks;"]
        (folder / "apt.conf").write_text("\n".join(lines) + "\n")
        try:
            return cls(folder, _call("apt-get", "-c", folder / "apt.conf", "-qq", "update"))
        except FetchError as error:  # one broken source need not matter
            return cls(folder, str(error))

    def mirror(self) -> str:
        mirrors = self._get("indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
        if not mirrors:
            raise FetchError(f"apt reaches no Debian mirror ({output_tail(self.update_output)})")
        return mirrors[0]

    def download(self, packages: list[str]) -> list[Path]:
        try:
            plan = self._get("--simulate", "--reinstall", "install", *packages)
        except FetchError as error:
            raise FetchError(output_tail(self.update_output or str(error))) from None
        versions = re.findall(r"^Inst (\S+) (?:\[\S+\] )?\((\S+)", plan, re.MULTILINE)
        with contextlib.suppress(LookupError, PermissionError):
            shutil.chown(self.folder / "debs", "_apt")  # lets root's apt download unprivileged
        self._get("-qq", "download", *(f"{name}={version}" for name, version in versions))
        return sorted((self.folder / "debs").glob("*.deb"))

    def _get(self, *arguments: str) -> str:
        config = self.folder / "apt.conf"
        return _call("apt-get", "-c", config, *arguments, cwd=self.folder / "debs")


def _drop_privileges(tree: Path) -> None:
    for path in (tree, *tree.rglob("*")):
        mode = path.lstat().st_mode
        if not stat.S_ISLNK(mode):
            os.chown(path, os.geteuid(), os.getegid())
            path.chmod(0o755 if mode & stat.S_IXUSR else 0o644)


def _relocate(tree: Path, final: Path, programs: Collection[str], *, own_loader: bool) -> None:
    """Write the library path into the programs, because LD_LIBRARY_PATH would leak into jobs."""
    for path in tree.glob("usr/sbin/*-wlm"):  # Slurm's daemons take their role from their name
        path.rename(path.with_name(path.name.removesuffix("-wlm")))
    patterns = ("usr/lib/*-linux-*/slurm-wlm", "usr/lib/*-linux-*", "lib/*-linux-*")
    folders = [folder for pattern in patterns for folder in tree.glob(pattern)]

    def moved(path: Path) -> str:
        return str(final / path.relative_to(tree))

    found = [program for name in programs if (program := find_program(tree, name))]
    plugins = [path for path in tree.glob(f"{patterns[0]}/*.so") if not path.is_symlink()]
    patchelf: list[str | Path] = [tree / "usr/bin/patchelf"]
    if own_loader:
        loader = next(path for folder in folders for path in folder.glob("ld*.so.*"))
        patchelf[:0] = [loader, "--library-path", ":".join(map(str, folders))]
        _call(*patchelf, "--set-interpreter", moved(loader), *found)
    if found and folders:
        # RPATH, unlike RUNPATH, also serves the libraries of libraries.
        rpath = ":".join(map(moved, folders))
        _call(*patchelf, "--force-rpath", "--set-rpath", rpath, *found, *plugins)


def _call(*argv: str | Path, cwd: Path | None = None) -> str:
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            cwd=cwd,
            env={**child_environment(), "PATH": SYSTEM_PATH, "LC_ALL": "C"},  # keeps the proxy
            timeout=900,
        )
    except subprocess.TimeoutExpired:
        raise FetchError(f"{argv[0]} did not finish in 15 minutes") from None
    if done.returncode:
        raise FetchError(f"{argv[0]}: {output_tail(done.stdout)}")
    return done.stdout
