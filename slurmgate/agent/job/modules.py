"""Gives a workload that uses `module` the modules of a login shell.

A person's sbatch passes on a login shell's environment. slurmgate's login runs one command, and so
skips the profile. A profile can take seconds, so it is read only for a workload that needs it.
"""

import contextlib
import os
import re
import shlex
import shutil
import stat
from typing import Dict, Iterable, List, Optional, Set

from .. import files, layout
from ..manifest import ManifestEntry
from . import processes, startup
from .log import Log
from .runner import Runner

PROFILE_WAIT = 30.0

_USE = re.compile(r"""\bmodule[ \t]+[-a-z"'$]|(?<![\w./-])ml[ \t]|MODULE(PATH|SHOME)|\bLMOD_""")
_WORD = re.compile(r"[\w./~${}+@-]+")
_SHELL_SUFFIXES = ("", ".sh", ".bash", ".zsh", ".csh", ".sbatch", ".slurm", ".job", ".env", ".rc")
_MAX_FILES = 100
_MAX_SIZE = 1 << 20

# As in a new login. Some sites' profiles do nothing if they see a job's variables.
_OF_A_LOGIN = ("HOME", "USER", "LOGNAME", "SHELL", "LANG", "TMPDIR", processes.MARKER)
_LOGIN_PATH = "/usr/local/bin:/usr/bin:/bin"
_OF_THE_SHELL = ("_", "PWD", "OLDPWD", "SHLVL", "SHELLOPTS", "BASHOPTS")
_END = "SLURMGATE_JOB_PROFILE_READ"
# The path is part of the text, since a profile may change the shell's arguments.
_DUMP = (
    "set +eu; for f in $(compgen -A function); do case $f in *module* | ml) export -f $f;; esac; "
    "done; /usr/bin/env -0 {}=yes >|{}"
)


def are_used(
    words: List[str], work: str, entries: Iterable[ManifestEntry], trusted: bool = True
) -> bool:
    """Whether a command, or a shell file that it names directly or not, seems to use modules.

    A file of the tree is known by its last name alone, since scripts compute their folders. Unless
    the tree is `trusted`, neither its links nor its texts lead to a file outside it.
    """
    in_tree: Dict[str, List[str]] = {}
    for entry in entries:
        path = entry.path.decode("utf-8", "surrogateescape")
        if trusted or stat.S_ISREG(int(entry.mode, 8)):
            in_tree.setdefault(path.rpartition("/")[2], []).append(path)
    texts = [" ".join(words)]
    seen: Set[str] = set()
    for text in texts:  # the list grows as files are read
        if _USE.search(text):
            return True
        for word in dict.fromkeys([*words, *_WORD.findall(text)]):
            paths = [work + "/" + path for path in in_tree.get(word.rpartition("/")[2], [])]
            if trusted or text is texts[0]:
                paths.append(files.wire(os.path.expanduser(os.path.expandvars(files.native(word)))))
            for path in paths:
                if path.startswith("/") and path not in seen and len(texts) < _MAX_FILES:
                    seen.add(path)
                    texts += filter(None, [_shell_text(path)])
    return False


def _shell_text(path: str) -> Optional[str]:
    with contextlib.suppress(OSError, ValueError):
        if os.path.splitext(path)[1] in _SHELL_SUFFIXES and os.path.isfile(files.native(path)):
            with open(files.native(path), "rb") as file:
                data = file.read(_MAX_SIZE)
            return None if b"\0" in data else data.decode("utf-8", "replace")
    return None


def read_login(runner: Runner, log: Log, folder: str) -> Dict[str, str]:
    """Return a login shell's environment, or nothing if it gives no answer."""
    name = files.unique(layout.NEW)
    files.create(folder + "/" + name, b"")
    start = [
        n + "=" + files.wire(runner.inherited[n]) for n in _OF_A_LOGIN if n in runner.inherited
    ]
    dump = _DUMP.format(_END, shlex.quote(folder + "/" + name))
    shell = shutil.which("bash") or "bash"
    try:
        argv = ["env", "-i", "PATH=" + _LOGIN_PATH, *start, shell, "-l", "-c", dump]
        runner.run(argv, {}, quiet=True, timeout=PROFILE_WAIT)
        pairs = files.read(folder + "/" + name, _MAX_SIZE).split(b"\0")
    finally:
        files.remove(folder + "/" + name)
    login = dict(os.fsdecode(pair).partition("=")[::2] for pair in pairs[:-1])
    if not login.pop(_END, None):
        runner.end_processes()
        log.note(
            "going on without a login shell's modules: the account's profile exits, starts "
            "another shell or takes over {:g}s".format(PROFILE_WAIT)
        )
        return {}
    return login


def are_in(login: Dict[str, str]) -> bool:
    return any("module" in name.lower() for name in login)


def merged(job: Dict[str, str], login: Dict[str, str]) -> Dict[str, str]:
    """Add what only the login has. That includes the modules that it loads, with their effects."""
    result = dict(job)
    for name, value in login.items():
        if name in _OF_THE_SHELL or startup.is_the_schedulers(name):
            continue
        if not job.get(name):
            result[name] = value
        elif name.endswith("PATH"):
            result[name] = ":".join(_merged_list(job[name].split(":"), value.split(":")))
    return result


def _merged_list(job: List[str], login: List[str]) -> List[str]:
    """Keep the job's order, and put each new folder before the one that it precedes in `login`."""
    result = list(job)
    at = len(result) if set(job) & set(login) else 0
    for folder in reversed(login):
        if folder in result:
            at = min(at, result.index(folder))
        elif folder:
            result.insert(at, folder)
    return result
