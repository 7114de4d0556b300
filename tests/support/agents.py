"""The bundled agent as a child process: as the server, and as a job's supervisor."""

import hashlib
import itertools
import json
import os
import subprocess
import time
from pathlib import Path

from slurmgate.agent import cache, frames, manifest
from slurmgate.workspace import bundle

ODD = "caf\u00e9 \u65e5\udcff"  # accents, a space, and a byte that is not UTF-8


class RefusedError(Exception):
    def __init__(self, failure):
        super().__init__(ascii(failure))
        self.code, self.text, self.path = failure["code"], failure["text"], failure["path"]


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Server:
    """Started by the product's own script, which finds `python3` first on PATH."""

    def __init__(self, environment):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            ["sh", "-c", bundle.SCRIPT], env=environment, stdin=pipe, stdout=pipe, stderr=pipe
        )
        self._decoder, self._replies, self._ids = frames.Decoder(), {}, itertools.count(1)
        assert self.process.stdout.readline().strip() == bundle.READY
        self.write(bundle.packed())
        self.hello = self.result(0)

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def ask(self, operation, *arguments, payload=b""):
        number = next(self._ids)
        request = {"id": number, "op": operation, "args": arguments}
        self.write(frames.encode(json.loads(json.dumps(request, default=str)), payload))
        return number

    def result(self, number):
        while number not in self._replies:
            data = self.process.stdout.read1()
            assert data, self.process.stderr.read()
            self._replies.update((f[0]["id"], f) for f in self._decoder.feed(data))
        reply, payload = self._replies.pop(number)
        if "error" in reply:
            raise RefusedError(reply["error"])
        return payload or reply["result"]

    def __call__(self, operation, *arguments, payload=b""):
        return self.result(self.ask(operation, *arguments, payload=payload))

    def close(self):
        with self.process:
            pass


def blob(path, content, mode=b"100644"):
    oid = manifest.object_id("sha1", b"blob", content)
    return (mode, os.fsencode(path), oid, len(content), None, None), content


def folder(path):
    return (b"40000", os.fsencode(path), "0" * 40, 0, None, None), b""


def upload(server, root, name, data):
    token, half = os.urandom(16).hex(), len(data) // 2
    for offset, piece in [(half, data[half:]), (0, data[:half]), (half, data[half:])]:
        server("write_chunk", root, token, offset, payload=piece)
    server("keep_upload", root, token, name)


def send(server, root, tree):
    """Uploads what the cache lacks. Returns the manifest's name and the contents that were sent."""
    data = manifest.encode("sha1", [entry for entry, _ in tree])
    name = hashlib.sha256(data).hexdigest()
    if server("find_missing", root, name) is None:
        upload(server, root, name + ".manifest", data)
    lacking = [
        item
        for item, flag in zip(tree, server("find_missing", root, name)[:-1], strict=True)
        if flag
    ]
    contents = [content for _, content in lacking]
    if lacking:
        trailer = cache.index_trailer((e[4] or e[2], e[3]) for e, _ in lacking)
        upload(server, root, os.urandom(16).hex() + ".segment", b"".join(contents) + trailer)
    return name, contents


class Attempt:
    """A real attempt folder, published by the server, whose jobs are started by hand."""

    def __init__(self, server, environment, root, script, secrets=None, tree=(), **changes):
        self.server, self.environment, self.processes = server, environment, []
        self.nonce = os.urandom(8).hex()
        self.run = root / "runs" / self.nonce
        self.folder = self.run / "attempt-1"
        self.work = self.folder / "work"
        spec = {
            "nonce": self.nonce,
            "attempt": 1,
            "shards": 1,
            "lease": 600,
            "time_limit": None,
            "image": None,
        }
        spec |= {"argv": ["sh", "-c", script], "setup": [], "variables": {}, "work_variables": []}
        spec |= {
            "artifacts": [],
            "junit": [],
            "max_files": 100,
            "log_segment": 1 << 20,
            "fail_fast": False,
            "keep_tree": False,
        }
        contents = {"job.json": json.dumps(spec | {"secrets": bool(secrets)} | changes)}
        if secrets:
            contents["secrets"] = json.dumps(secrets)
        server("create_run", root, self.nonce, None, payload=b"{}")
        packed = changes.get("shards", 1) > 1 or "scratch" in changes
        name = send(server, root, tree)[0]
        staged = server("materialize", root, name, self.run, None, "", packed)
        server("publish_attempt", staged["folder"], self.folder, contents)

    def start(self, job="7", shard=0, restarts=0, nonce=None, confirm=()):
        argv = [self.server.hello["python"], "-I", "-S", self.folder / "agent.py", self.folder]
        return self.spawn([*argv, nonce or self.nonce, job, str(shard), str(restarts), *confirm])

    def spawn(self, argv, **variables):
        self.processes.append(subprocess.Popen(argv, env=self.environment | variables))
        return self.processes[-1]

    def finish(self, **options):
        return self.start(**options).wait()

    def mark(self, name):
        return os.readlink(self.folder / name)

    def record(self, shard=0):
        path = self.folder / f"exit-{shard}"
        return json.loads(path.read_text()) if path.exists() else None

    def log(self, shard=0):
        path = self.folder / f"log-{shard}.0"
        return path.read_bytes() if path.exists() else b""

    def close(self):
        for process in self.processes:
            process.terminate()
            process.wait()
