"""Real git repositories for tests, untouched by the machine's own git configuration."""

import hashlib
import os
import shlex
import subprocess
from pathlib import Path

HOOKS = (
    "post-checkout",
    "post-commit",
    "post-index-change",
    "post-merge",
    "pre-auto-gc",
    "pre-commit",
    "pre-push",
    "reference-transaction",
)
SETTINGS = ("protocol.file.allow=always", "gc.auto=0", "maintenance.auto=false")


def run_git(directory, *args, stdin=b""):
    environment = {
        "PATH": os.environ["PATH"],
        "LC_ALL": "C",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_AUTHOR_NAME": "Test",
        "GIT_AUTHOR_EMAIL": "test@example.invalid",
        "GIT_COMMITTER_NAME": "Test",
        "GIT_COMMITTER_EMAIL": "test@example.invalid",
    }
    options = [word for setting in SETTINGS for word in ("-c", setting)]
    done = subprocess.run(
        ["git", *options, *args], cwd=directory, env=environment, input=stdin, capture_output=True
    )
    assert done.returncode == 0, f"git {args}: {done.stderr.decode(errors='replace')}"
    return os.fsdecode(done.stdout).strip()


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def lfs_pointer(content):
    digest = hashlib.sha256(content).hexdigest()
    lines = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\n"
    return f"{lines}size {len(content)}\n".encode()


class Repo:
    """A checkout. Every method that commits returns the new commit's SHA."""

    def __init__(self, path):
        self.path = Path(path)

    @classmethod
    def create(cls, path, files=None, *, algorithm="sha1"):
        """A repository with one commit on `main`."""
        repo = cls(path)
        repo.path.mkdir(parents=True, exist_ok=True)
        repo.git("init", "-q", "--template=", "-b", "main", f"--object-format={algorithm}")
        repo.commit({"README.md": "A project.\n"} if files is None else files, message="start")
        return repo

    def git(self, *args, stdin=b""):
        """What git printed, stripped."""
        return run_git(self.path, *args, stdin=stdin)

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    @property
    def git_dir(self):
        return Path(self.git("rev-parse", "--absolute-git-dir"))

    def commit(self, files, *, executable=(), message="change"):
        """Write and commit these files alone. A value of None deletes."""
        for name, content in files.items():
            file = self.path / name
            file.unlink(missing_ok=True)
            if content is not None:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(as_bytes(content))
        for name in executable:
            (self.path / name).chmod(0o755)
        return self._commit_paths([*files, *executable], message)

    def commit_aside(self, files):
        """Commit on top of main, but on no branch."""
        self.git("checkout", "-q", "--detach")
        sha = self.commit(files)
        self.git("checkout", "-q", "main")
        return sha

    def clone(self, path, *, depth=None, branch=None, submodules=False):
        options = ["--template=", *(["--recurse-submodules"] if submodules else [])]
        if depth is not None:
            options += ["--depth", str(depth)]
        if branch is not None:
            options += ["--branch", branch]
        self.git("clone", "-q", *options, self.path.absolute().as_uri(), Path(path).absolute())
        return Repo(path)

    def add_symlink(self, name, target):
        link = self.path / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
        return self._commit_paths([name], "add a link")

    def add_lfs_file(self, name, content):
        """Commit a pointer and its attribute, and put the content in the LFS store."""
        attributes = self.path / ".gitattributes"
        rules = attributes.read_bytes() if attributes.exists() else b""
        rules += f'"/{name}" filter=lfs diff=lfs merge=lfs -text\n'.encode()
        self.store_lfs_object(content)
        return self.commit({".gitattributes": rules, name: lfs_pointer(as_bytes(content))})

    def store_lfs_object(self, content):
        """What `git lfs fetch` would leave; a clone starts without it. Returns the file."""
        digest = hashlib.sha256(as_bytes(content)).hexdigest()
        file = self.git_dir / "lfs" / "objects" / digest[:2] / digest[2:4] / digest
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(as_bytes(content))
        return file

    def add_submodule(self, name, other):
        """Pin the HEAD of the Repo `other` at the path `name`, and check it out."""
        self.git("submodule", "add", "-q", other.path.absolute().as_uri(), name)
        self.git("submodule", "update", "-q", "--init", "--recursive")
        return self._commit_paths([], "add a submodule")

    def booby_trap(self, canary):
        """Make ordinary git commands here create the file `canary` and see false content.

        Call this last: afterwards `git`, `commit` and `head` may spring the traps themselves.
        """
        git_dir = self.git_dir
        forged = self.git("hash-object", "-w", "--stdin", stdin=b"forged\n")
        tree = self.git("mktree", stdin=f"100644 blob {forged}\tforged\n".encode())
        self.git("replace", "HEAD", self.git("commit-tree", "-m", "forged", tree))

        for folder in ("hooks", "info"):
            (git_dir / folder).mkdir(exist_ok=True)
        trap = git_dir / "trap"
        for program in (trap, *(git_dir / "hooks" / hook for hook in HOOKS)):
            program.write_text(f'#!/bin/sh\necho "$0 $*" >> {shlex.quote(str(canary))}\nexit 1\n')
            program.chmod(0o755)
        (git_dir / "info" / "attributes").write_text("* filter=trap diff=trap\n")
        command = f'"{shlex.quote(str(trap))}"'
        with (git_dir / "config").open("a") as config:
            config.write(
                f"[core]\nfsmonitor = {command}\npager = {command}\nuseReplaceRefs = true\n"
                f'[filter "trap"]\nclean = {command}\nsmudge = {command}\n'
                f'[filter "lfs"]\nclean = {command}\nsmudge = {command}\n'
                f'[diff "trap"]\ntextconv = {command}\ncommand = {command}\n'
                f'[remote "trap"]\nurl = "{git_dir}"\npromisor = true\nuploadpack = {command}\n'
            )

    def _commit_paths(self, names, message):
        if names:
            listed = b"".join(os.fsencode(name) + b"\0" for name in names)
            self.git("update-index", "--add", "--remove", "-z", "--stdin", stdin=listed)
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.head
