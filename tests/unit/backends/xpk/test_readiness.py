"""What is checked before xpk may create anything. The tools are scripts that only answer."""

import shutil

import pytest

from tests.support.runner import Runner

IMAGE = "us-docker.pkg.dev/team-1/ci/jax:1"
CONFIG = f'[xpk]\nproject = "team-1"\nzone = "us-east5-b"\ndevice_type = "v6e-4"\nimage = "{IMAGE}"'
NO_IMAGE = 'case "$*" in *images*) echo "ERROR: Image not found" >&2; exit 1;; esac; echo []'


def xpk(version):
    return f'[ "$1" = version ] && echo "[XPK] xpk_version: {version}"'


def make_runner(folder, changes):
    runner = Runner(folder)
    runner.connection, runner.env = ["--backend", "xpk"], {"PATH": str(folder / "bin")}
    runner.configure(CONFIG)
    (folder / "bin").mkdir()
    (folder / "bin/git").symlink_to(shutil.which("git"))
    tools = dict.fromkeys(("kubectl", "jq", "gke-gcloud-auth-plugin"), "exit 1")
    for name, script in (tools | {"xpk": xpk("v1.14.0"), "gcloud": "echo []"} | changes).items():
        if script:
            (folder / "bin" / name).write_text(f'#!/bin/sh\necho "$*" >>{folder}/calls\n{script}\n')
            (folder / "bin" / name).chmod(0o755)
    return runner


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({"gke-gcloud-auth-plugin": None}, 2, "gke-gcloud-auth-plugin is not on PATH"),
        ({"xpk": xpk("v1.9.2")}, 2, "xpk 1.14 or later"),
        ({"xpk": "echo invalid choice; exit 2"}, 2, "invalid choice"),
        ({"gcloud": NO_IMAGE}, 7, "Image not found"),
    ],
)
def test_preflight_and_run_find_it_before_a_create(tmp_path, changes, code, words):
    (tmp_path / "calls").touch()
    with make_runner(tmp_path, changes) as runner:
        assert words in runner.cli("preflight", *runner.connection, expect=code).text
        assert words in runner.run("true", expect=code).text
    assert "create" not in (tmp_path / "calls").read_text()


def test_the_oldest_version_and_an_image_that_exists_pass(tmp_path):
    with make_runner(tmp_path, {}) as runner:
        assert f"{IMAGE} exists" in runner.cli("preflight", *runner.connection).text
