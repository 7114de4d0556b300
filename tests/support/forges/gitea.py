"""A private, real Gitea on loopback: forks, pull requests, comments and commit statuses.

    project = gitea.project(repo)                   # owner/NAME, with the Repo's main
    pull = project.propose({"file": "text"})        # from the visitor's fork
    project.approve(pull)                           # as the writer

`owner` administers each project, `writer` may push to it, and `reader` and `visitor` may not.
"""

import contextlib
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import httpx

from slurmgate import forge
from tests.support import conda
from tests.support.labs import eventually

USERS = ("owner", "writer", "reader", "visitor")
_PASSWORD = secrets.token_hex(12)
_SETTINGS = """
RUN_USER = {user}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
"""


@contextlib.contextmanager
def running():
    """Install Gitea if need be, and run it. It also ends if this process is killed."""
    program = conda.require("gitea") / "gitea"
    folder = Path(tempfile.mkdtemp(prefix="gitea-", dir="/tmp"))
    account = pwd.getpwuid(os.geteuid()) if os.geteuid() else pwd.getpwnam("nobody")  # never root
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "app.ini").write_text(_SETTINGS.format(user=account.pw_name, port=port))
    command = ["setpriv", "--pdeathsig=KILL"]
    if not os.geteuid():
        command += [f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"]
        for path in (folder, folder / "app.ini"):
            os.chown(path, account.pw_uid, account.pw_gid)
    command += [program, "--work-path", folder, "--config", folder / "app.ini"]
    variables = {"HOME": folder, "USER": account.pw_name, "PATH": f"{program.parent}:/usr/bin:/bin"}
    with open(folder / "log.txt", "wb") as log:
        options = {"env": variables, "cwd": folder, "stdin": subprocess.DEVNULL, "stderr": log}
        server = subprocess.Popen([*command, "web"], stdout=log, **options)
        gitea = Gitea(f"http://127.0.0.1:{port}", folder)

        def is_up():
            assert server.poll() is None, (folder / "log.txt").read_text()[-3000:]
            with contextlib.suppress(httpx.TransportError):
                return gitea.http.get("/version").is_success

        try:
            eventually(is_up)
            admin = ["--admin", "--username=admin", f"--password={_PASSWORD}"]
            admin += ["--email=admin@example.org", "--must-change-password=false"]
            subprocess.run([*command, "admin", "user", "create", *admin], stdout=log, **options)
            for name in USERS:
                gitea.add_user(name)
            yield gitea
        finally:
            gitea.http.close()
            server.kill()
            server.wait()
            shutil.rmtree(folder, ignore_errors=True)


class Gitea:
    def __init__(self, url, folder):
        self.folder = folder
        self.url, self.api_url, self.tokens = url, f"{url}/api/v1", {}
        self.http = httpx.Client(base_url=self.api_url, timeout=120, trust_env=False)

    def api(self, method, path, body=None, *, by="owner", **query):
        login = (by, self.tokens.get(by, _PASSWORD))
        reply = self.http.request(method, path, json=body, params=query, auth=login)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def add_user(self, name):
        user = {"username": name, "email": f"{name}@example.org", "password": _PASSWORD}
        self.api("POST", "/admin/users", user | {"must_change_password": False}, by="admin")
        self.tokens[name] = self.new_token(name, "all")

    def new_token(self, name, *scopes):
        body = {"name": secrets.token_hex(4), "scopes": scopes}
        reply = self.http.post(f"/users/{name}/tokens", json=body, auth=(name, _PASSWORD))
        return reply.raise_for_status().json()["sha1"]

    def project(self, repo, private=False):
        return Project(self, repo, private)


class Project:
    """A repository on Gitea, and the Repo `repo` as a checkout of it. Only `push` updates it."""

    def __init__(self, gitea, repo, private):
        self.gitea, self.repo, self.name = gitea, repo, f"p{secrets.token_hex(4)}"
        self.url, self.api_url = f"{gitea.url}/owner/{self.name}.git", gitea.api_url
        self.token = gitea.tokens["owner"]
        self.flags = ["--repository", self.url, "--api-url", self.api_url]
        self.env = {"SLURMGATE_FORGE_TOKEN": self.token}
        self._work = None  # where changes are made, so that `repo` does not have their commits
        settings = {"name": self.name, "default_branch": "main", "private": private}
        gitea.api("POST", "/user/repos", settings)
        readers = ("reader", "visitor") if private else ("reader",)
        for name, permission in {"writer": "write", **dict.fromkeys(readers, "read")}.items():
            self.api("PUT", f"/collaborators/{name}", {"permission": permission})
        self.push()

    def api(self, method, path, body=None, **options):
        return self.gitea.api(method, f"/repos/owner/{self.name}{path}", body, **options)

    def connect(self, token=None, **options):
        address = forge.locate(self.url, self.api_url, {})
        return forge.connect(address, token or self.token, **options)

    def push(self, branch="main"):
        """Make the HEAD of `repo` that branch's tip, and return it."""
        self.repo.git("update-ref", f"refs/remotes/origin/{branch}", "HEAD")
        return self._push(self.repo, "owner", branch)

    def propose(self, files, *, fork=True, base="main"):
        """Open a pull request on top of `repo`'s main. It has a `number` and a `head`."""
        if self._work is None:
            self._work = self.repo.clone(self.repo.path.with_name(f"work-{self.name}"))
            self.api("POST", "/forks", {}, by="visitor")
        user, branch = "visitor" if fork else "owner", f"change-{secrets.token_hex(4)}"
        self._work.git("fetch", "-q", "origin")
        self._work.git("checkout", "-q", "-b", branch, "origin/main")
        self._work.commit(files, message=branch)
        head = self._push(self._work, user, branch)
        asked = {"title": branch, "head": f"{user}:{branch}", "base": base}
        number = self.api("POST", "/pulls", asked, by=user)["number"]
        return SimpleNamespace(number=number, head=head, user=user, branch=branch)

    def propose_many(self, count):
        """Open that many pull requests of one commit, from branches of the repository itself."""
        first = self.propose({"many": ""}, fork=False)
        branches = [f"many-{number}" for number in range(1, count)]
        refspecs = [f"HEAD:refs/heads/{branch}" for branch in branches]
        self._work.git("push", "-q", self._remote("owner", "owner"), *refspecs)
        eventually(lambda: self.api("GET", "/branches", limit=1, page=count + 1))
        asked = ({"title": branch, "head": branch, "base": "main"} for branch in branches)
        # Each would start the server's program three more times, as hooks that do nothing for it.
        (hooks,) = self.gitea.folder.rglob(f"owner/{self.name}.git/hooks")
        aside = hooks.rename(hooks.with_name("hooks-aside"))
        numbers = [self.api("POST", "/pulls", each)["number"] for each in asked]
        aside.rename(hooks)
        return [first, *(SimpleNamespace(number=number, head=first.head) for number in numbers)]

    def propose_without_branch(self, files):
        """As a visitor, push to refs/for/main. Gitea shows that as from the repository itself."""
        pull = self.propose({"placeholder": ""})
        head, target = self._work.commit(files), f"HEAD:refs/for/main/{pull.branch}"
        self._work.git("push", "-q", self._remote("owner", "visitor"), target)
        return SimpleNamespace(number=pull.number + 1, head=head)

    def update(self, pull, files):
        """Push another commit to a pull request, and wait until Gitea shows it."""
        self._work.git("checkout", "-q", pull.branch)
        self._work.commit(files)
        pull.head = self._push(self._work, pull.user, pull.branch)
        ref = f"/git/refs/pull/{pull.number}/head"
        eventually(lambda: self.api("GET", ref)[0]["object"]["sha"] == pull.head)
        return pull.head

    def close(self, pull):
        self.api("PATCH", f"/pulls/{pull.number}", {"state": "closed"})

    def comment(self, pull, text, by="writer"):
        return self.api("POST", f"/issues/{pull.number}/comments", {"body": text}, by=by)

    def approve(self, pull, by="writer"):
        return self.comment(pull, f"/ok to test {pull.head}", by)

    def edit(self, comment, text, by="writer"):
        """Gitea's times have whole seconds, so this edits until that shows."""

        def shows():
            path = f"/issues/comments/{comment['id']}"
            self.api("PATCH", path, {"body": "..."}, by=by)
            self.api("PATCH", path, {"body": text}, by=by)
            return self.api("GET", path)["updated_at"] != comment["created_at"]

        eventually(shows)

    def comments(self, pull):
        return self.api("GET", f"/issues/{pull.number}/comments")

    def statuses(self, sha):
        """A commit's first 50 statuses, oldest first. Each has its state under "status"."""
        listed = self.api("GET", f"/commits/{sha}/statuses", limit=50)
        return sorted(listed, key=lambda status: status["id"])

    def _remote(self, user, by):
        login = f"//{by}:{self.gitea.tokens[by]}@"
        return f"{self.gitea.url.replace('//', login)}/{user}/{self.name}.git"

    def _push(self, repo, user, branch):
        repo.git("push", "-q", "--force", self._remote(user, user), f"HEAD:refs/heads/{branch}")
        head, path = repo.head, f"/repos/{user}/{self.name}/branches/{branch}"

        def shows():  # it comes a moment late
            reply = self.gitea.http.get(path, auth=(user, self.gitea.tokens[user]))
            return reply.is_success and reply.json()["commit"]["id"] == head

        eventually(shows)
        return head
