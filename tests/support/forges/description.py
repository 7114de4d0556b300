"""GitHub's published description of its API, from the npm package @octokit/openapi."""

import base64
import hashlib
import json
import os
import subprocess
import tarfile

import pytest

from slurmgate.lab import cache

VERSION = "24.0.0"
_SHA512 = "KIpEIm6oND1tyTT3m/xyJZVJuduifs9BKLevaIjm+MBheg4ossTzLrx2leNgJoXccoIx5SjGGH/Esu/yecjirg=="
_FILE = "package/generated/api.github.com.json"


def load():
    """Install it once, in the lab's cache. Without npm the test is skipped, but in CI it fails."""
    try:
        folder = cache.entry(cache.location(), f"octokit-openapi-{VERSION}", _unpack)
    except (OSError, subprocess.SubprocessError) as error:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"Cannot install @octokit/openapi with npm: {error}")
    return json.loads((folder / _FILE).read_bytes())


def _unpack(scratch, final):
    command = ["npm", "pack", "--silent", "--ignore-scripts", f"@octokit/openapi@{VERSION}"]
    subprocess.run(command, cwd=scratch, capture_output=True, timeout=200, check=True)
    [archive] = scratch.glob("*.tgz")
    assert base64.b64encode(hashlib.sha512(archive.read_bytes()).digest()).decode() == _SHA512
    with tarfile.open(archive) as package:
        package.extract(next(m for m in package if m.name == _FILE), scratch / "out", filter="data")
    return scratch / "out"
