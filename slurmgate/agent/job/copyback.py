"""Copies a shard's reports and artifacts from the node's disk to the shared one.

No link is followed. What the controller would not collect gets a stand-in that it leaves out for
the same reason, since a report that merely went missing could turn a failure into a pass.
"""

import contextlib
import errno
import os
import stat
from typing import Callable, Set

from .. import artifacts, files, layout
from .attempt import JobAttempt

_PIECE = 4 << 20
_WHOLE_TREE = ["."]


class CopyBack:
    def __init__(self, held: int, attempt: JobAttempt, target: str) -> None:
        """`held` is the open folder that holds the attempt's tree."""
        self._held, self._source, self._target = held, attempt.work, target
        self._spec = attempt.spec
        self._unfinished = layout.scratch(attempt.folder, attempt.shard) + ".copy"
        self._folders: Set[str] = set()
        self._done: Set[str] = set()
        self.has_reports = False

    def run(self, check: Callable[[], None]) -> None:
        """Copy the reports first, as KILL may come. If `check` raises, a later call goes on."""
        spec, above = self._spec, os.path.dirname(self._source)
        if not os.path.samestat(os.lstat(files.native(above)), os.fstat(self._held)):
            raise OSError(errno.ESTALE, "The scratch folder was replaced", above)
        for patterns in (spec.junit, spec.artifacts, _WHOLE_TREE if spec.keep_tree else []):
            for path, kind, _ in artifacts.walk(self._source, patterns):
                if path not in self._done:
                    check()
                    self._copy(path, kind, check)
                    self._done.add(path)
            self.has_reports = True

    def _copy(self, path: str, kind: str, check: Callable[[], None]) -> None:
        self._make_folder(os.path.dirname(path))
        source, target = (files.native(top + "/" + path) for top in (self._source, self._target))
        if kind == "file":
            try:
                self._copy_file(path, check)
                os.rename(files.native(self._unfinished), target)
            except BaseException:
                files.remove(self._unfinished)
                raise
        elif kind == "symlink":
            os.symlink(os.readlink(source), target)
        elif kind == "unreadable" and os.path.isdir(source):
            os.mkdir(target, 0)
        else:
            os.mkfifo(target, 0o600)

    def _make_folder(self, folder: str) -> None:
        """Make a folder and its parents. Each is made here, so no write can go through a link."""
        if not self._folders:
            files.remove(self._target)
        names = folder.split("/") if folder else []
        for each in ("/".join(names[:depth]) for depth in range(len(names) + 1)):
            if each not in self._folders:
                os.mkdir(files.native(self._target + "/" + each))
                self._folders.add(each)

    def _copy_file(self, path: str, check: Callable[[], None]) -> None:
        with contextlib.ExitStack() as stack:
            copy = stack.enter_context(open(files.native(self._unfinished), "xb"))
            try:
                source = self._open(path)
            except PermissionError:
                copy.truncate(1)  # since an empty file is collected without being read
                os.fchmod(copy.fileno(), 0)
                return
            stack.callback(os.close, source)
            found = os.fstat(source)
            if not stat.S_ISREG(found.st_mode):
                raise OSError(errno.EINVAL, "Not a regular file", path)
            if found.st_size > self._spec.max_file_size and not self._spec.keep_tree:
                copy.truncate(found.st_size)
                return
            if found.st_mode & stat.S_IXUSR:
                os.fchmod(copy.fileno(), 0o755)
            for piece in iter(lambda: os.read(source, _PIECE), b""):
                copy.write(piece)
                check()

    def _open(self, path: str) -> int:
        """Open a file of the tree one name at a time, in case a process has outlived the job."""
        here = os.dup(self._held)
        for name in [os.path.basename(self._source), *path.split("/")]:
            above = here
            try:
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                here = os.open(files.native(name), flags, dir_fd=above)
            finally:
                os.close(above)
        return here
