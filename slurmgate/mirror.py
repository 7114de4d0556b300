"""A private bare copy of the project's repository, for commands that hold no checkout.

    mirror = Mirror(url, "main", state, token)
    tip = mirror.fetch()
    request = mirror.request(tip, candidate, suite="unit")

Only the named repository is ever asked: no redirect is followed, and no submodule or LFS content
is fetched, since a commit could name any address for those. Fetches take turns under a lock, and
readers need none. Every method blocks, so call it in a thread under trio.

    STATE/mirrors/DIGEST/           0700, one for each address
        lock                        held by a fetch, and by its git if the caller is killed
        unfinished                  present from the start of a fetch to its success
        git/                        branches as refs/remotes/origin/*, tags, and refs/pull/N/head
        tips/SHA/                   that repository with SHA as its HEAD: a controller checkout
"""

import base64
import contextlib
import fcntl
import hashlib
import ipaddress
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from slurmgate.config.project import Project, ProjectConfig
from slurmgate.model.errors import InfrastructureError, InputError, RefusedError
from slurmgate.model.programs import child_environment
from slurmgate.model.request import Invocation, PathLike, Request
from slurmgate.model.state import state_folder
from slurmgate.model.text import printable
from slurmgate.source.git import git_program
from slurmgate.source.names import OBJECT_ID, algorithm_of, check_branch, check_sha, shown
from slurmgate.source.refs import resolve
from slurmgate.source.repository import MIRROR_MARK, Repository

FETCH_SECONDS = 1800.0  # for a turn at the lock, and again for git
_KEEP_TIPS = 30 * 86400
_SETTINGS = {
    "protocol.allow": "never",
    "http.followRedirects": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
    "core.hooksPath": os.devnull,
    "core.sshCommand": "ssh -o BatchMode=yes -o StrictHostKeyChecking=yes -o ConnectTimeout=30 "
    "-o ServerAliveInterval=30",
    # A pack appears whole or not at all, and spares a home folder's quota of files.
    "fetch.unpackLimit": "1",
    # git tidies up within a fetch, under the lock, and gently enough for a login node.
    "gc.autoDetach": "false",
    "maintenance.autoDetach": "false",
    "gc.bigPackThreshold": "64m",
    "pack.threads": "1",
    "pack.windowMemory": "32m",
}
_KEPT_GIT_VARIABLES = ("GIT_EXEC_PATH", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH")
_LEFT_BY_A_KILL = ("*.lock", "*.new", "gc.pid", "refs/**/*.lock", "objects/**/*.lock")
_PARTS_OF_PACKS = ("objects/pack/tmp_*", "objects/pack/.tmp-*", "objects/pack/*.keep")


class Mirror:
    """The mirror of `repository`, whose `branch` is trusted for the config."""

    def __init__(
        self, repository: str, branch: str, state: PathLike | None = None, token: str | None = None
    ) -> None:
        check_branch(branch)
        self.repository, self.branch = repository, branch
        self._protocol, self._token = protocol_of(repository), (token or "").strip()
        self.state = Path(os.path.abspath(state_folder() if state is None else state))
        name = hashlib.sha256(os.fsencode(repository)).hexdigest()[:16]
        self.folder = self.state / "mirrors" / name
        self.git_dir = self.folder / "git"

    def fetch(self) -> str:
        """Bring every branch and tag up to date, and return the tip of the trusted branch."""
        with self._turn() as lock:
            self._fetch(lock, "+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*")
            tip = self.tip(self.branch)
        if tip is None:
            raise self._no_such_branch()
        return tip

    def fetch_pull_request(self, number: int) -> str:
        """Fetch the head of a pull request, and return it. That admits nothing."""
        ref = f"refs/pull/{number:d}/head"
        with self._turn() as lock:
            self._fetch(lock, f"+{ref}:{ref}")
            head = self._resolve(ref)
        assert head
        return head

    def forget_pull_requests(self, keep: Collection[int]) -> None:
        """Drop the heads of all other pull requests, so that git frees their objects in time."""
        with self._turn() as lock:
            listed = self._git(lock, "for-each-ref", "--format=%(refname)", "refs/pull/").split()
            if unwanted := set(listed) - {f"refs/pull/{number}/head" for number in keep}:
                orders = "".join(f"delete {ref}\n" for ref in unwanted)
                self._git(lock, "update-ref", "--stdin", feed=orders)

    def tip(self, branch: str) -> str | None:
        """Return a branch's tip as of the last fetch, or None if there is no such branch."""
        check_branch(branch)
        return self._resolve(f"refs/remotes/origin/{branch}")

    def config(self, tip: str) -> ProjectConfig:
        """Read slurmgate.toml at a tip that `fetch` returned."""
        return Project.open(self.request(tip), Invocation()).config

    def request(self, tip: str, candidate: str | None = None, **fields: Any) -> Request:
        """Make the request that runs `candidate`, by default `tip`, with the config of `tip`.

        `tip` must be one that `fetch` returned. The candidate still has to pass the gate, which
        reads this mirror's branches. `fields` are any other fields of the request.
        """
        return Request(
            controller_dir=self._checkout(tip), controller_sha=tip, source_sha=candidate, **fields
        )

    def _checkout(self, tip: str) -> Path:
        """Return a git folder whose HEAD stays at `tip`, whatever is fetched later."""
        check_sha(tip, "The trusted branch's tip")
        folder = self.folder / "tips" / tip
        with self._writing():
            if not folder.is_dir():
                for old in folder.parent.glob("*"):
                    with contextlib.suppress(FileNotFoundError):
                        if time.time() - old.stat().st_mtime > _KEEP_TIPS:
                            shutil.rmtree(old.rename(old.with_name(f".{old.name}")))
                _publish(folder, {"HEAD": f"{tip}\n", "commondir": "../../git\n"})
            os.utime(folder)
        return folder

    def _resolve(self, ref: str) -> str | None:
        return resolve(Repository(None, self.git_dir, self.git_dir), ref)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[int]:
        """Take the lock, clear away what a killed git left, and create the repository if needed."""
        with self._writing():
            self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            require_private(self.folder)
            with open(self.folder / "lock", "ab") as lock:
                take_lock(lock.fileno(), FETCH_SECONDS, f"Another fetch into {shown(self.folder)}")
                unfinished = self.folder / "unfinished"
                if unfinished.exists():
                    for pattern in (*_LEFT_BY_A_KILL, *_PARTS_OF_PACKS):
                        for path in list(self.git_dir.glob(pattern)):
                            path.unlink()
                unfinished.touch()
                if not self.git_dir.is_dir():
                    self._create(lock.fileno())
                yield lock.fileno()
                unfinished.unlink(missing_ok=True)

    def _create(self, lock: int) -> None:
        """Write an empty repository with the hash algorithm of the real one."""
        answer = self._git(lock, "ls-remote", "--", self.repository, f"refs/heads/{self.branch}")
        if not (tip := OBJECT_ID.fullmatch(answer.partition("\t")[0])):
            raise self._no_such_branch()
        sha256 = algorithm_of(tip[0]) == "sha256"
        config = f"[core]\n\tbare = true\n\trepositoryFormatVersion = {sha256:d}\n"
        config += "[extensions]\n\tobjectFormat = sha256\n" if sha256 else ""
        config += f'[remote "origin"]\n\turl = "{self.repository}"\n'  # names the project's caches
        files = {"HEAD": "ref: refs/heads/none\n", "config": config, MIRROR_MARK: ""}
        _publish(self.git_dir, files, "objects", "refs")

    def _fetch(self, lock: int, *refspecs: str) -> None:
        options = ("--quiet", "--prune", "--no-tags", "--no-recurse-submodules")
        self._git(lock, "fetch", *options, "--", self.repository, *refspecs)

    def _git(self, lock: int, *arguments: str, feed: str = "") -> str:
        settings = {**_SETTINGS, f"protocol.{self._protocol}.allow": "always"}
        options = [word for name, value in settings.items() for word in ("-c", f"{name}={value}")]
        with subprocess.Popen(
            [git_program(), *options, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=self.folder,
            env=self._environment(),
            pass_fds=[lock],
            start_new_session=True,
            errors="replace",
        ) as git:
            try:
                output, complaint = git.communicate(feed, FETCH_SECONDS)
            except subprocess.TimeoutExpired:
                output, complaint = "", f"It took more than {FETCH_SECONDS:.0f} seconds."
            finally:
                if git.returncode is None:
                    os.killpg(git.pid, signal.SIGKILL)
        if git.returncode:
            raise self._failure(complaint)
        return output

    def _environment(self) -> dict[str, str]:
        """Keep proxies and certificates, but no git config. The token travels only here."""
        variables = {
            name: value
            for name, value in child_environment().items()
            if not name.startswith(("GIT_", "SSH_ASKPASS")) or name in _KEPT_GIT_VARIABLES
        }
        variables |= {
            "LC_ALL": "C",
            "GIT_DIR": str(self.git_dir),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_TERMINAL_PROMPT": "0",
        }
        if self._token and self._protocol in ("http", "https"):
            variables |= {
                "GIT_CONFIG_COUNT": "1",
                "GIT_CONFIG_KEY_0": "http.extraHeader",
                "GIT_CONFIG_VALUE_0": f"Authorization: Basic {self._login()}",
            }
        return variables

    def _login(self) -> str:
        return base64.b64encode(os.fsencode(f"x-access-token:{self._token}")).decode()

    def _failure(self, complaint: str) -> InfrastructureError:
        for secret in (self._login(), self._token) if self._token else ():
            complaint = complaint.replace(secret, "***")
        if re.search(r"returned error: 30\d", complaint):
            advice = "It redirects, and no redirect is followed. Give --repository the new address."
        elif re.search("could not read Username|Authentication failed|error: 40[13]", complaint):
            advice = (
                "Set SLURMGATE_FORGE_TOKEN to a token that may read it, with git 2.31 or later."
            )
        else:
            advice = "Check --repository, and that this machine can reach it."
        said = printable(" ".join(complaint.split()), 500)
        return InfrastructureError(f"Cannot fetch {shown(self.repository)}: {said} {advice}")

    def _no_such_branch(self) -> InputError:
        return InputError(
            f"{shown(self.repository)} has no branch {shown(self.branch)}. Check --branch."
        )

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InfrastructureError(
                f"Cannot keep the mirror in {shown(self.folder)}: {error.strerror}. Give --state "
                "a folder that has room and allows file locks."
            ) from None


def protocol_of(address: str) -> str:
    """Return git's name for the protocol of a repository's address, or refuse the address."""
    if re.fullmatch(r'[^\x00-\x1f\x7f"\\]{1,1000}', address):
        if address.startswith(("/", "file:///")):
            return "file"
        if re.fullmatch(r"(\w[\w.-]*@)?\w[\w.-]*:(?!//|:)\S+", address):
            return "ssh"
        with contextlib.suppress(ValueError):
            url = urlsplit(address)
            if url.password or (url.username and url.scheme != "ssh"):
                raise InputError(
                    "--repository holds a login, which other accounts could see. Leave it out, and "
                    "put the token in SLURMGATE_FORGE_TOKEN."
                )
            host = url.hostname or "-"
            if address.startswith(("https://", "ssh://")) and not host.startswith("-"):
                return url.scheme
            if address.startswith("http://") and (
                host == "localhost" or ipaddress.ip_address(host).is_loopback
            ):
                return "http"
    raise InputError(
        "--repository must be an https or ssh address, or an absolute path. It says what was "
        "reviewed, so plain http is accepted only on this machine's loopback."
    )


def require_private(path: Path) -> None:
    """Refuse a file or folder that another account owns or may use."""
    status = path.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise RefusedError(
            f"{shown(path)} must belong to this account and be closed to others. Check what it "
            "holds, then run `chmod go-rwx` on it."
        )


def take_lock(descriptor: int, seconds: float, holder: str) -> None:
    """Lock an open file. The lock ends when every process that has it open is gone."""
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if time.monotonic() > deadline:
            raise InfrastructureError(f"{holder} has not ended in {seconds:.0f} s. Try again.")
        time.sleep(0.02)


def _publish(folder: Path, files: Mapping[str, str], *subfolders: str) -> None:
    """Make a folder appear whole. If another process has just made it, that one stands."""
    folder.parent.mkdir(exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".", dir=folder.parent))
    for name, content in files.items():
        (draft / name).write_bytes(os.fsencode(content))
    for name in subfolders:
        (draft / name).mkdir()
    try:
        draft.rename(folder)
    except OSError:
        shutil.rmtree(draft)
        if not folder.is_dir():
            raise
