"""Confines a job's commands with bubblewrap, so that they reach nothing else of the account.

    agent.py --try-confinement ATTEMPT_FOLDER [MOUNT...]    prints why this node cannot, if so

A command starts in an empty file system with an empty environment, and is given what it needs:

- the system's folders and the node's GPUs;
- the folders that its caller names, such as the tree, and the suite's mounts;
- a new /tmp and a new home folder;
- the variables of the scheduler, the GPUs and the module system.

bubblewrap itself runs as the account. So it gets no variable of the job's, and no path that it
mounts from or onto leads through a folder that an earlier command could write to.
"""

import contextlib
import errno
import glob
import grp
import os
import pwd
import re
import shutil
import stat
import struct
import subprocess
from typing import IO, Any, Dict, Iterable, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from .. import files, layout
from . import processes

_SYSTEM = ("/usr", "/etc", "/sys", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# Shown only if they are public. So are the folders that these variables list.
_SOFTWARE = ("/opt/*", "/cvmfs", "/nix/store")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "MODULEPATH", "MODULESHOME", "LMOD_ROOT")
_DEVICES = (
    *("nvidia*", "gdrdrv", "dxg", "kfd", "dri", "accel*", "neuron*"),
    *("infiniband", "cxi*", "hfi1*"),
)
_NEEDED = re.compile(
    r"""(USER|LOGNAME|SHELL|SHLVL|HOSTNAME|LANG|LANGUAGE|LC_\w+|TZ|TERM|BASH_ENV
    |(LD_LIBRARY_|MODULE)?PATH|LMOD_(?!FAMILY_)\w+|MODULES_\w+|BASH_FUNC_(ml|module|_module_raw)\W+
    |(CUDA|ROCR|HIP)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|CUDA_MPS_ACTIVE_THREAD_PERCENTAGE
    |GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|OMP_NUM_THREADS|SLURMD_NODENAME
    |SLURM_(JOB|ARRAY_|CPUS_|GPUS|SHARDS_|MEM_|NNODES|NODE|NPROCS|NTASKS|TASKS_|CLUSTER_NAME)\w*
    |SLURM_(PROCID|LOCALID|RESTART_COUNT))$""",
    re.VERBOSE,
)
_PROXY = re.compile(r"(https?|ftp|all|no)_proxy$", re.IGNORECASE)
_NAMESPACES = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--new-session")
# No process may be left to swap a folder for a link while the tree is collected or cleared.
_LIFETIME = "--die-with-parent"
# bubblewrap exits 1 if it cannot start a program, where a shell says 126 or 127.
_AS_A_SHELL = ("/bin/bash", "-p", "-c", 'exec -- "$@"', "slurmgate")
# For each machine: its number in seccomp's filters, and the calls add_key, request_key and keyctl.
_KEYRING_CALLS = {
    "x86_64": (0xC000003E, (248, 249, 250)),
    "aarch64": (0xC00000B7, (217, 218, 219)),
    "ppc64le": (0xC0000015, (269, 270, 271)),
}
_TRIAL_WAIT = 30


class CannotConfineError(Exception):
    """Says why, and how to mend it."""

    def __str__(self) -> str:
        advice = "Or, if you trust the commit, set confine = false in the suite"
        return "it cannot be confined, since {}. {}".format(self.args[0], advice)


class Folders(NamedTuple):
    """What one command gets of slurmgate's folders, each at its usual path."""

    start: str = "/"
    writable: Sequence[str] = ()
    readable: Sequence[str] = ()


class _Mount(NamedTuple):
    source: str
    target: str
    writable: bool = False


class Sandbox:
    """Starts confined commands. Creating it raises CannotConfineError unless a trial works."""

    def __init__(
        self,
        root: str,
        scratch: str,
        mounts: Sequence[str],
        inherited: Dict[str, str],
        exported: Sequence[str] = (),
        scripts: Sequence[str] = (),
    ) -> None:
        """Every command also gets the inherited variables `exported`, and can read `scripts`."""
        self._bwrap = _require_able_node()
        self._scratch, self._scripts = files.native(scratch), scripts
        self._home = os.path.abspath(os.path.expanduser("~"))
        homes = [self._home, *(user.pw_dir for user in _user())]
        guarded = _guarded_folders(files.native(root), homes)
        self._private = sorted({*guarded, *map(os.path.realpath, homes)} - {"/"})
        self._system = _system_folders(inherited, self._private)
        self._settings_covers = _covers_for_private_files("/etc")
        self._mounts = _suite_mounts(mounts, guarded, self._private)
        for mount in self._mounts:  # other jobs' trees are there too
            if _is_in(self._scratch, mount.source) or _is_in(self._scratch, mount.target):
                problem = "the mount {} holds the `scratch` folder. Name a narrower folder"
                raise CannotConfineError(problem.format(mount.target))
        self._environment = {
            name: value
            for name, value in inherited.items()
            if name in exported or self._is_needed(name, value)
            if not name.startswith("SLURMGATE_")  # the settings and the token of a controller here
        }
        self._environment[processes.MARKER] = inherited.get(processes.MARKER, "")
        self._try()

    def start(
        self, argv: List[str], variables: Dict[str, str], folders: Folders, output: int
    ) -> "subprocess.Popen[bytes]":
        """Start bubblewrap, which exits with the command's status as a shell would give it."""
        own = files.unique(self._scratch + "/")
        for name in ("tmp", "home"):
            files.private_folder(own + "/" + name)
        environment = dict(self._environment, HOME=self._home, TMPDIR="/tmp")
        environment.update({name: files.native(value) for name, value in variables.items()})
        options = [*_NAMESPACES, _LIFETIME, *self._file_system(own, folders)]
        for name, value in environment.items():
            options += ["--setenv", name, value]
        # The options go through a pipe, since they hold the secrets.
        with _pipe() as (options_in, options_out), _pipe() as (filter_in, filter_out):
            with filter_out:
                filter_out.write(_keyring_filter())
            options += ["--seccomp", str(filter_in.fileno())]
            child = subprocess.Popen(
                [self._bwrap, "--args", str(options_in.fileno()), "--", *_AS_A_SHELL]
                + [files.native(word) for word in argv],
                cwd="/",
                env={processes.MARKER: environment[processes.MARKER]},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=(options_in.fileno(), filter_in.fileno()),
                start_new_session=True,
            )
            options_in.close()
            with contextlib.suppress(BrokenPipeError), options_out:  # its status will say why
                options_out.write(b"".join(os.fsencode(word) + b"\0" for word in options))
        return child

    def _file_system(self, own: str, folders: Folders) -> List[str]:
        """Return the options that build what a command sees. A later one covers an earlier."""
        options = ["--proc", "/proc", "--dev", "/dev"]
        for device in _matching("/dev/" + name for name in _DEVICES):
            options += ["--dev-bind-try", device, device]
        options += ["--bind", own + "/tmp", "/tmp", "--bind", own + "/tmp", "/var/tmp"]
        options += _binds(self._system) + self._settings_covers
        options += _account_files(own, self._home)
        for private in self._private:  # it may lie in a folder of the system
            for mount in self._system:
                if _is_in(private, mount.source) and os.path.isdir(private):
                    options += ["--tmpfs", mount.target + private[len(mount.source) :]]
        if self._home != "/":
            options += ["--bind", own + "/home", self._home]
        options += _binds(self._mounts)
        options += self._socket_covers()
        readable = [*folders.readable, *self._scripts]
        for paths, writable in ((folders.writable, True), (readable, False)):
            options += _binds(_Mount(path, path, writable) for path in map(files.native, paths))
        return [*options, "--chdir", files.native(folders.start)]

    def _socket_covers(self) -> List[str]:
        """Cover sockets such as munge's, since a read-only mount does not stop a connection."""
        covers = {}
        for socket in _sockets():
            shown = [m for m in self._mounts if not (m.writable and _can_replace(socket, m.source))]
            if not any(_is_in(socket, private) for private in self._private):
                shown += self._system
            for mount in shown:
                # bubblewrap cannot mount below a folder that it cannot list, so that goes whole.
                above = [each for each in _parents(socket) if _is_in(each, mount.source)]
                unlisted = [each for each in above if not os.access(each, os.R_OK)]
                if unlisted:
                    covers[mount.target + unlisted[-1][len(mount.source) :]] = ["--tmpfs"]
                elif above:
                    covers[mount.target + socket[len(mount.source) :]] = ["--ro-bind", os.devnull]
        return [word for place in sorted(covers) for word in (*covers[place], place)]

    def _is_needed(self, name: str, value: str) -> bool:
        """Whether an inherited variable goes in. The path of a file that is shown is no secret."""
        if _PROXY.match(name):
            return "@" not in value  # which follows a password
        shown = self._system + self._mounts
        return bool(_NEEDED.match(name)) or (
            all(os.path.isabs(path) and os.path.exists(path) for path in value.split(":"))
            and any(_is_in(path, mount.target) for path in value.split(":") for mount in shown)
        )

    def _try(self) -> None:
        with _pipe() as (words, output):
            trial = self.start(["/bin/sh", "-c", ":"], {}, Folders(), output.fileno())
            output.close()
            try:
                if trial.wait(_TRIAL_WAIT) == 0:
                    return
                said = words.read(200).decode("utf-8", "replace").strip().rstrip(".")
            except subprocess.TimeoutExpired:
                trial.kill()
                said = "no answer in {}s".format(_TRIAL_WAIT)
        fix = "Check the suite's mounts, and ask the site to allow user namespaces"
        raise CannotConfineError("bubblewrap fails on this node ({}). {}".format(said, fix))


def main(arguments: List[str]) -> int:
    folder, *mounts = map(files.wire, arguments)
    try:
        Sandbox(folder.rsplit("/", 3)[0], layout.scratch(folder, 0), mounts, dict(os.environ))
    except CannotConfineError as error:
        files.write_all(1, str(error).encode("utf-8", "replace"))
        return 1
    return 0


def _require_able_node() -> str:
    """Return the path of bubblewrap."""
    search = filter(os.path.isabs, os.environ.get("PATH", os.defpath).split(":"))
    bwrap = shutil.which("bwrap", path=":".join(search))
    if not bwrap:
        raise CannotConfineError("this node has no bwrap on its PATH. Install bubblewrap there")
    if os.getuid() == 0:
        raise CannotConfineError("the account is root, which owns the system. Use another account")
    if os.environ.get("SLURM_JOB_NUM_NODES", "1") != "1":
        raise CannotConfineError("it has several nodes, and srun cannot run inside. Ask for one")
    if os.uname().machine not in _KEYRING_CALLS:
        raise CannotConfineError("this node is none of " + ", ".join(sorted(_KEYRING_CALLS)))
    return bwrap


def _guarded_folders(root: str, homes: List[str]) -> List[str]:
    """List the folders that no mount may touch: slurmgate's own, with any mirror, and the keys."""
    states = [home + "/.local/state" for home in homes] + [os.environ.get("XDG_STATE_HOME", "")]
    paths = [root, *(home + "/.ssh" for home in homes)]
    paths += [state + "/slurmgate" for state in states if os.path.isabs(state)]
    return [os.path.realpath(path) for path in paths]


def _covers_for_private_files(top: str) -> List[str]:
    """Cover what this account can read here and others cannot, such as a service's token."""
    options, folders = [], [top]
    for folder in folders:  # the list grows as folders are found
        with contextlib.suppress(OSError):
            for entry in [each for each in os.scandir(folder) if not each.is_symlink()]:
                with contextlib.suppress(FileNotFoundError):
                    mode, path = entry.stat().st_mode, entry.path
                    if not stat.S_ISDIR(mode):
                        if not mode & stat.S_IROTH and os.access(path, os.R_OK):
                            options += ["--ro-bind", os.devnull, path]
                    elif mode & stat.S_IXOTH:
                        folders.append(path)
                    elif os.access(path, os.X_OK):
                        options += ["--tmpfs", path]
    return options


def _system_folders(inherited: Dict[str, str], private: List[str]) -> List[_Mount]:
    shown = [path for path in _SYSTEM if os.path.exists(path)]
    listed = [path for name in _SEARCH_PATHS for path in inherited.get(name, "").split(":")]
    listed.append(os.path.realpath("/etc/resolv.conf"))  # often a link into /run
    for path in sorted(map(os.path.normpath, filter(os.path.isabs, listed + _matching(_SOFTWARE)))):
        real = os.path.realpath(path)
        related = any(_is_in(real, each) or _is_in(each, real) for each in private)
        if not related and not any(_is_in(path, each) for each in shown) and _is_public(path):
            shown.append(path)
    return [_Mount(os.path.realpath(path), path) for path in shown]


def _is_public(path: str) -> bool:
    """Whether every account can read this, and this one cannot change it or where it leads."""
    real = os.path.realpath(path)
    try:
        reachable = all(os.stat(each).st_mode & stat.S_IXOTH for each in _parents(real))
        readable = reachable and bool(os.stat(real).st_mode & stat.S_IROTH)
        fixed = not _can_replace(path, "/") and not _can_replace(real, "/")
        return readable and fixed and not _can_change(real)
    except OSError:
        return False


def _can_change(path: str) -> bool:
    return os.stat(path).st_uid == os.getuid() or os.access(path, os.W_OK)


def _can_replace(path: str, top: str) -> bool:
    """Whether this account could put something else at `path`, by a change in or below `top`."""
    uid, name = os.getuid(), path
    try:
        for folder in _parents(path):
            status = os.stat(folder)
            guarded = status.st_mode & stat.S_ISVTX and uid != os.lstat(name).st_uid
            if _is_in(folder, top) and (status.st_uid == uid if guarded else _can_change(folder)):
                return True
            name = folder
    except OSError:
        return True
    return False


def _suite_mounts(written: Sequence[str], guarded: List[str], private: List[str]) -> List[_Mount]:
    """Check the mounts, each written /there, /there:/here or /there:/here:ro."""
    mounts = []
    for text in written:
        there, *rest = files.native(text).split(":")
        here = os.path.normpath(rest[0] if rest else there)
        mount = _Mount(os.path.realpath(there), here, rest[1:] != ["ro"])
        if not os.path.exists(mount.source):
            raise CannotConfineError("this node has no {}. Correct `mounts`".format(there))
        for path in (os.path.normpath(there), mount.source, mount.target):
            exposed = [each for each in private if _is_in(each, path)]
            exposed += [each for each in guarded if _is_in(path, each)]
            if exposed:
                problem = "the mount {} overlaps {}. Name a narrower or another folder"
                raise CannotConfineError(problem.format(text, exposed[0]))
        link = _own_link(there)
        if link:  # another suite's workload may have left it
            problem = "the mount {} goes through the account's link {}. Name the real folder"
            raise CannotConfineError(problem.format(text, link))
        mounts.append((os.path.normpath(there), mount))
    for there, inner in mounts:
        for _, outer in mounts:
            ways = (
                (there, outer.source),
                (inner.source, outer.source),
                (inner.target, outer.target),
            )
            if outer.writable and any(a != b and _is_in(a, b) for a, b in ways):
                problem = "the mount {} lies in the writable {}, where it could be made a link"
                raise CannotConfineError(problem.format(there, outer.source) + ". Drop one of them")
    return sorted((mount for _, mount in mounts), key=lambda mount: mount.target)


def _own_link(path: str) -> Optional[str]:
    """Find a link that this account made on the way to a path that exists."""
    for each in (path.rstrip("/"), *_parents(path)):
        if os.path.islink(each):
            if os.lstat(each).st_uid == os.getuid():
                return each
            further = _own_link(os.path.join(os.path.dirname(each), os.readlink(each)))
            if further:
                return further
    return None


def _binds(mounts: Iterable[_Mount]) -> List[str]:
    return [
        w for m in mounts for w in ("--bind" if m.writable else "--ro-bind", m.source, m.target)
    ]


def _sockets() -> List[str]:
    """List the sockets in the file system that this node's processes have bound."""
    with open("/proc/net/unix", "rb") as table:
        rows = [os.fsdecode(line.rstrip(b"\n")).split(None, 7) for line in table]
    found = set()
    for path in {row[7] for row in rows if len(row) == 8 and row[7].startswith("/")}:
        with contextlib.suppress(OSError, ValueError):
            if stat.S_ISSOCK(os.stat(path).st_mode):
                found.add(os.path.realpath(path))
    return sorted(found)


def _user() -> List[pwd.struct_passwd]:
    with contextlib.suppress(KeyError):
        return [pwd.getpwuid(os.getuid())]
    return []


def _account_files(own: str, home: str) -> List[str]:
    """Name the account in files, since the socket of the site's name service is out of reach."""
    options = []
    uid, gid = os.getuid(), os.getgid()
    lines = {}
    for user in _user():
        lines["passwd"] = "{}:x:{}:{}::{}:/bin/bash".format(user.pw_name, uid, gid, home)
    with contextlib.suppress(KeyError):
        lines["group"] = "{}:x:{}:".format(grp.getgrgid(gid).gr_name, gid)
    for name, line in lines.items():
        files.create(files.wire(own + "/" + name), os.fsencode(line + "\n"))
        options += ["--ro-bind", own + "/" + name, "/etc/" + name]
    return options


def _keyring_filter() -> bytes:
    """Build a seccomp filter that hides the kernel's keyrings, where Kerberos keeps tickets.

    It also denies the calls of any other instruction set, whose numbers differ.
    """
    machine, calls = _KEYRING_CALLS[os.uname().machine]
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    program = [  # an operation, how many to skip if it is true and if it is false, and a value
        (load, 0, 0, 4),  # the instruction set
        (if_equal, 0, 6, machine),
        (load, 0, 0, 0),  # the call's number
        (if_at_least, 4, 0, 0x40000000),  # x32
        (if_equal, 3, 0, calls[0]),
        (if_equal, 2, 0, calls[1]),
        (if_equal, 1, 0, calls[2]),
        (answer, 0, 0, 0x7FFF0000),  # allow
        (answer, 0, 0, 0x00050000 | errno.ENOSYS),
    ]
    return b"".join(struct.pack("=HBBI", *step) for step in program)


@contextlib.contextmanager
def _pipe() -> Iterator[Tuple[IO[Any], IO[Any]]]:
    reader, writer = os.pipe()
    with open(reader, "rb") as reading, open(writer, "wb") as writing:
        yield reading, writing


def _matching(patterns: Iterable[str]) -> List[str]:
    return sorted(path for pattern in patterns for path in glob.glob(pattern))


def _is_in(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def _parents(path: str) -> Iterator[str]:
    while path != os.path.dirname(path):
        path = os.path.dirname(path)
        yield path
