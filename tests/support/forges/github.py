"""A stand-in for GitHub's REST API on loopback, for its differences from Gitea and for faults.

It has one repository, owner/project, and answers with the members that slurmgate reads.
tests/unit/forge/test_description.py holds its exchanges to GitHub's published description.
Put faults in `faults`: each takes the next request, and may return a Reply to send instead.
"""

import contextlib
import itertools
import json
import re
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode

from slurmgate import forge

TOKEN = "ghs_stand-in-0123456789"
ACTIONS = "github-actions[bot]"


class Reply(NamedTuple):
    status: int | None  # with None, the connection is dropped
    body: object = None
    headers: tuple | dict = ()


def error(status, message="It went wrong", **headers):
    """A fault: answer with this, and do nothing. Write a header's hyphens as underscores."""
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda github, request: Reply(status, {"message": message}, named)


def lost_answer(github, request):
    """A fault: carry the request out, and drop the connection."""
    github.answer(request)
    return Reply(None)


class GitHub:
    def __init__(self, url):
        self.url, self.api_url, self.token = f"{url}/owner/project.git", f"{url}/api/v3", TOKEN
        self.flags = ["--repository", self.url, "--api-url", self.api_url]
        self.env = {"SLURMGATE_FORGE_TOKEN": TOKEN}
        self.login = ACTIONS  # the token's owner
        self.roles = {"owner": "admin", "writer": "write", "reader": "read", "visitor": "read"}
        self.pulls, self.comments, self.statuses = {}, [], {}
        self.faults, self.requests = [], []
        self._ids, self._web = itertools.count(1), f"{url}/owner/project"

    def connect(self, token=TOKEN, **options):
        return forge.connect(forge.locate(self.url, self.api_url, {}), token, **options)

    def propose(self, head, *, fork=True, base="main", by="visitor"):
        """Open a pull request, and return its number."""
        number, home = len(self.pulls) + 1, {"id": 1, "default_branch": "main"}
        self.pulls[number] = {
            "id": 1000 + number,
            "number": number,
            "state": "open",
            "user": _user(by),
            "head": {"sha": head, "ref": "change", "repo": home | {"id": 2} if fork else home},
            "base": {"ref": base, "repo": home},
        }
        return number

    def comment(self, number, body, by="writer", **more):
        ident, now = next(self._ids), self._now()
        self.comments.append(
            {
                "id": ident,
                "html_url": f"{self._web}/pull/{number}#issuecomment-{ident}",
                "user": by and _user(by),
                "author_association": "MEMBER",  # which is no permission
                "performed_via_github_app": None,
                "body": body,
                "created_at": now,
                "updated_at": now,
            }
            | more
        )
        return self.comments[-1]

    def approve(self, number, by="writer", **more):
        return self.comment(number, f"/ok to test {self.pulls[number]['head']['sha']}", by, **more)

    def edit(self, comment, body):
        comment.update(body=body, updated_at=self._now())
        return comment

    def answer(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return Reply(401, {"message": "Bad credentials"})
        for template, handle in _ROUTES.items():
            pattern = re.sub(
                r"{\w+}", "([^/]+)", template.replace("{owner}/{repo}", "owner/project")
            )
            if match := re.fullmatch(pattern, f"{request.method} {unquote(request.path)}"):
                request.template = template
                with contextlib.suppress(KeyError, StopIteration):
                    return handle(self, request, *match.groups())
        return Reply(404, {"message": "Not Found"})

    def _now(self):
        moment = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=next(self._ids))
        return moment.strftime("%Y-%m-%dT%H:%M:%SZ")

    def _page(self, request, items):
        size = min(int(request.query.get("per_page", 30)), 100)
        page = int(request.query.get("page", 1))
        following = f"{self.api_url}{request.path}?{urlencode(request.query | {'page': page + 1})}"
        link = {"Link": f'<{following}>; rel="next"'} if len(items) > page * size else {}
        return Reply(200, items[(page - 1) * size : page * size], link)

    def _get_user(self, request):
        if self.login.endswith("[bot]"):
            return Reply(403, {"message": "Resource not accessible by integration"})
        return Reply(200, _user(self.login))

    def _list_pulls(self, request):
        state = request.query.get("state", "open")
        pulls = [pull for pull in self.pulls.values() if state in ("all", pull["state"])]
        return self._page(
            request, pulls if request.query.get("direction") == "asc" else pulls[::-1]
        )

    def _get_pull(self, request, number):
        return Reply(200, self.pulls[int(number)])

    def _list_comments(self, request, number=None):
        since, place = request.query.get("since", ""), f"/pull/{number}#" if number else ""
        found = [c for c in self.comments if c["updated_at"] >= since and place in c["html_url"]]
        return self._page(request, found)

    def _add_comment(self, request, number):
        if len(request.body["body"]) > 65536:
            return Reply(422, {"message": "Validation Failed"})
        return Reply(201, self.comment(int(number), request.body["body"], self.login))

    def _edit_comment(self, request, ident):
        comment = next(each for each in self.comments if each["id"] == int(ident))
        return Reply(200, self.edit(comment, request.body["body"]))

    def _get_permission(self, request, login):
        role = self.roles[login]
        permission = {"maintain": "write", "triage": "read"}.get(role, role)
        return Reply(200, {"permission": permission, "role_name": role, "user": _user(login)})

    def _list_statuses(self, request, sha):
        return self._page(request, self.statuses.get(sha, [])[::-1])

    def _add_status(self, request, sha):
        description = request.body.get("description") or ""
        if len(description) > 140 or max(description, default="") > "\uffff":
            return Reply(422, {"message": "Validation Failed"})
        status = {"id": next(self._ids), "description": None, "target_url": None} | request.body
        self.statuses.setdefault(sha, []).append(status)
        return Reply(201, status)


_REPOSITORY = "/repos/{owner}/{repo}"
_ROUTES = {
    "GET /user": GitHub._get_user,
    f"GET {_REPOSITORY}/pulls": GitHub._list_pulls,
    f"GET {_REPOSITORY}/pulls/{{pull_number}}": GitHub._get_pull,
    f"GET {_REPOSITORY}/issues/comments": GitHub._list_comments,
    f"GET {_REPOSITORY}/issues/{{issue_number}}/comments": GitHub._list_comments,
    f"POST {_REPOSITORY}/issues/{{issue_number}}/comments": GitHub._add_comment,
    f"PATCH {_REPOSITORY}/issues/comments/{{comment_id}}": GitHub._edit_comment,
    f"GET {_REPOSITORY}/collaborators/{{username}}/permission": GitHub._get_permission,
    f"GET {_REPOSITORY}/commits/{{ref}}/statuses": GitHub._list_statuses,
    f"POST {_REPOSITORY}/statuses/{{sha}}": GitHub._add_status,
}
TEMPLATES = set(_ROUTES)


def _user(login):
    kind = "Bot" if login.endswith("[bot]") else "User"
    return {"login": login, "id": sum(login.encode()), "type": kind}


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        github, (path, _, query) = self.server.github, self.path.partition("?")
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
        request = SimpleNamespace(
            method=self.command,
            path=path.removeprefix("/api/v3"),
            query=dict(parse_qsl(query)),
            headers=self.headers,
            body=json.loads(sent) if sent else None,
            template=None,
        )
        with self.server.lock:
            github.requests.append(request)
            fault = github.faults.pop(0) if github.faults else None
            request.reply = reply = (fault and fault(github, request)) or github.answer(request)
            data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        if reply.status is not None:
            with contextlib.suppress(ConnectionError):
                self.send_response_only(reply.status)
                for name, value in ({"Content-Length": len(data)} | dict(reply.headers)).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.handle_request
        raise AttributeError(name)


@contextlib.contextmanager
def running(tls=None):
    """With `tls`, a server's SSLContext, it speaks HTTPS."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.github = GitHub(f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}")
        server.lock = threading.Lock()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.github
        finally:
            server.shutdown()
