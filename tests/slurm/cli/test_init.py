"""The files that init writes run on the lab."""

import hashlib
import os
import subprocess
import sys

import yaml

from slurmgate.config.starter import GITLAB


def with_lfs_but_no_git_lfs(repo, content):
    """Commit an LFS file, and leave the checkout as a runner's helper does for the job's image."""
    oid = hashlib.sha256(content).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"
    repo.commit({".gitattributes": "*.bin filter=lfs -text\n", "weights.bin": pointer})
    stored = repo.path / ".git/lfs/objects" / oid[:2] / oid[2:4] / oid
    stored.parent.mkdir(parents=True)
    stored.write_bytes(content)
    hook = repo.path / ".git/hooks/post-checkout"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\necho 'git-lfs was not found on your path' >&2\nexit 2\n")
    hook.chmod(0o755)


def test_the_gitlab_job_and_config_run_as_written(site, tmp_path):
    with_lfs_but_no_git_lfs(site.repo, b"real weights")
    assert "Next:" in site.cli("init", "--gitlab").stdout
    files = {n: (site.repo.path / n).read_text() for n in ("slurmgate.toml", GITLAB.path)}
    candidate, controller = site.repo.head, site.repo.commit(files)
    site.repo.git("update-ref", "refs/remotes/origin/main", controller)
    job = yaml.safe_load(files[GITLAB.path])["slurm"]
    gate = tmp_path / "gate"
    gate.mkdir()
    (gate / "venv").symlink_to(sys.prefix)  # in place of before_script, which downloads
    variables = {
        **site.lab.ci_secrets,
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "GATE": str(gate),
        "CI_JOB_ID": site.key,
        "CI_COMMIT_SHA": controller,
        "SOURCE_SHA": candidate,
        "SLURMGATE_ARTIFACT": "weights.bin",
        "SLURM_UID": str(site.lab.uid),
        "SLURMGATE_REMOTE_ROOT": str(site.root),
    }
    for part in ("script", "after_script"):
        argv = ["bash", "-eo", "pipefail", "-c", "\n".join(job[part])]
        subprocess.run(argv, cwd=site.repo.path, env=variables, check=True)

    output = site.repo.path / "slurm-evidence"
    assert site.result(output)["outcome"] == "passed"
    assert site.result(output)["source"]["admission"] == "branch"
    assert f"Commit {candidate} is on" in site.log(output)
    assert (output / "artifacts/weights.bin").read_bytes() == b"real weights"
    assert not gate.exists()
