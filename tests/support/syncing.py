"""A project on Gitea that `sync` serves on the Slurm lab."""

import re
import time

from tests.support.outcomes import side_file

# Each start leaves a line, holds while the tree has a file `hold`, and fails if it has `fail`.
WORKLOAD = """
echo "$(cat name) {suite}" >> {notes}/starts
while [ -e hold ] && [ ! -e {notes}/go ]; do sleep 0.2; done
[ ! -e fail ]
"""


class Synced:
    """Commits are told apart by their file `name`."""

    def __init__(self, site, gitea, private=False):
        self.site, self.repo = site, site.repo
        self.notes = side_file(site, "notes")
        self.notes.mkdir()
        self.notes.chmod(0o777)
        self.project = gitea.project(site.repo, private)
        self.state = site.folder / "state"
        self.flags, self.env = self.project.flags, dict(self.project.env)

    def through(self, relay):
        """From now on, sync reaches the forge by this relay."""
        self.flags = [flag.replace(self.project.gitea.url, relay.url) for flag in self.flags]

    def suite(self, name, on=("push", "pull_request"), more="", command=None):
        """It is not confined, so that it can leave its notes."""
        script = WORKLOAD.format(suite=name, notes=self.notes) if command is None else command
        events = ", ".join(f'"{event}"' for event in on)
        table = f"[suites.{name}]\non = [{events}]\nconfine = false\n"
        return f"{table}command = '''{script}'''\n{more}\n"

    def push(self, name, config=None, files=None, branch="main"):
        own = {} if config is None else {"slurmgate.toml": config}
        self.repo.commit({"name": name, **own, **(files or {})})
        return self.project.push(branch)

    def approved(self, name, files=None):
        pull = self.project.propose({"name": name, **(files or {})})
        self.project.approve(pull)
        return pull

    def spawn(self, *flags, state=None, **options):
        place = ["--branch", "main", "--state", state or self.state]
        arguments = ["sync", *self.flags, *place, *self.site.connection, *flags]
        return self.site.spawn(*arguments, cwd=self.site.folder, env=self.env, **options)

    def sync(self, *flags, expect=0, **options):
        return self.spawn(*flags, **options).wait(expect)

    def settle(self, *flags, expect=0):
        """Make passes until the journal has no open entry, and a pass has nothing to say."""
        deadline = time.monotonic() + 180
        while self.sync(*flags, expect=expect).stdout or self.open_keys():
            assert time.monotonic() < deadline, self.open_keys()
            time.sleep(0.5)

    def open_keys(self):
        entries = self.site.root.glob("sync/*/*.open")
        return [path.stem for path in entries if not path.with_suffix(".ended").exists()]

    def release(self):
        (self.notes / "go").touch()

    def starts(self):
        path = self.notes / "starts"
        return sorted(path.read_text().splitlines()) if path.exists() else []

    def statuses(self, sha):
        """The newest of each suite."""
        return {s["context"].removeprefix("slurmgate/"): s for s in self.project.statuses(sha)}

    def states(self, sha):
        return {suite: status["status"] for suite, status in self.statuses(sha).items()}

    def key(self, sha):
        return re.search(r"\((sync-\S+)\)$", self.project.statuses(sha)[-1]["description"])[1]

    def comment(self, pull):
        (own,) = [c["body"] for c in self.project.comments(pull) if c["user"]["login"] == "owner"]
        return own
