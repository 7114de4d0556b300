"""The job sees the commit, byte for byte, whatever its checkout is set up to do."""

import hashlib
import json
import os
import random

import slurmgate
from tests.support.repos import Repo

DESCRIBE = """
import hashlib, json, os
found = {}
for folder, folders, files in os.walk(b"."):
    for name in folders + files:
        path = os.path.join(folder, name)[2:]
        if os.path.islink(path):
            found[path.hex()] = ["link", os.readlink(path).hex()]
        elif os.path.isfile(path):
            kind = "program" if os.access(path, os.X_OK) else "file"
            found[path.hex()] = [kind, hashlib.sha256(open(path, "rb").read()).hexdigest()]
print(json.dumps(found))
for name in ("big.bin", "noise"):
    open(name, "r+b").write(b"a job may write over its own files")
"""
CONFIG = f"""
[source]
branches = ["main"]
[suites.describe]
command = ["python3", "-I", "-c", {json.dumps(DESCRIBE)}]
"""
ODD_NAMES = (
    *("with space", "-rf", "new\nline", "tab\there", "quote'\"", "$(id)`id`;*", "back\\slash"),
    *("caf\u00e9", "cafe\u0301", os.fsdecode(b"latin-\xe9"), "Case", "case", "n" * 255),
    "deep/" * 30 + "file",
)
LINKS = {"link": "with space", "dangling": "../../nowhere", "absolute": "/dev/null", "dir": "deep"}


def noise(seed):
    return random.Random(seed).randbytes(1 << 20)


def described(files, programs, links):
    found = {name: ["link", os.fsencode(target).hex()] for name, target in links.items()}
    for name, content in files.items():
        kind = "program" if name in programs else "file"
        found[name] = [kind, hashlib.sha256(content).hexdigest()]
    return {os.fsencode(name): value for name, value in found.items()}


def test_a_trapped_checkout_is_staged_exactly_and_then_sent_no_more(site, lab, tmp_path):
    repo, canary = site.repo, site.root.with_suffix(".canary")
    trap = f"open({str(canary)!r}, 'a')\n".encode()
    files = {name: os.fsencode(name) for name in ODD_NAMES} | {
        "README": b"sample\n",
        "empty": b"",
        "noise": noise(1),
        "endings.txt": b"dos\r\nunix\n$Id$ $Format:%H$\n",
        "tool": b"#!/bin/sh\n",
        "slurmgate.toml": f'[suites.describe]\ncommand = "touch {canary}"\n'.encode(),
        **dict.fromkeys(("sitecustomize.py", "json.py", "slurmgate/__init__.py"), trap),
    }
    repo.commit(files, executable=["tool"])
    for name, target in LINKS.items():
        repo.add_symlink(name, target)
    repo.commit({".gitattributes": "*.txt eol=crlf ident export-subst\nempty export-ignore\n"})
    repo.add_lfs_file("big.bin", noise(2))
    inner = Repo.create(tmp_path / "inner", {"leaf": "leaf"})
    library = Repo.create(tmp_path / "library", {"code": "code"})
    library.add_submodule("inner", inner)
    repo.add_submodule("lib", library)
    files |= {"big.bin": noise(2), "lib/code": b"code", "lib/inner/leaf": b"leaf"}
    for name in (".gitattributes", ".gitmodules", "lib/.gitmodules"):
        files[name] = (repo.path / name).read_bytes()

    candidate = repo.clone(tmp_path / "candidate", depth=1, submodules=True)
    sha, tree = candidate.head, candidate.git("rev-parse", "HEAD^{tree}")
    candidate.store_lfs_object(noise(2))
    (candidate.path / "README").write_text("an uncommitted edit")
    (candidate.path / "untracked").write_text("")
    for checkout in (candidate.path / "lib", candidate.path):
        Repo(checkout).booby_trap(canary)
    site.configure(CONFIG)
    controller = repo.clone(tmp_path / "controller")

    def run(key):
        request = site.request(
            suite="describe",
            run_key=key,
            output=tmp_path / key,
            controller_dir=controller.path,
            controller_sha=controller.head,
            source_dir=candidate.path,
            source_sha=sha,
        )
        result = slurmgate.run(site.cluster(), request)
        assert result.passed, site.log(result.output)
        assert result.source.tree == tree
        seen = {bytes.fromhex(k): v for k, v in json.loads(site.log(result.output)).items()}
        assert seen == described(files, {"tool"}, LINKS)
        return result.transfer.sent_bytes

    cold, warm = run("cold"), run("warm")
    assert cold > 2 << 20
    assert warm < cold / 20
    assert not canary.exists()
