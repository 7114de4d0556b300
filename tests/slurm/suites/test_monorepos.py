"""`exclude` and `workdir` on real Slurm."""

import json

from tests.support.repos import Repo

REPORT = '<testsuite><testcase name="t"/></testsuite>'


def test_a_partial_clone_runs_and_another_machine_states_what_was_left_out(site, tmp_path):
    origin = site.repo
    origin.add_submodule("private", Repo.create(tmp_path / "private"))
    origin.add_lfs_file("core/model.ckpt", b"weights")
    script = '#!/bin/bash\ncd "$SLURM_SUBMIT_DIR"; cat a.py; find .. -type f | LC_ALL=C sort\n'
    config = """
        [source]
        exclude = ["private", ".git*"]
        [suites.core]
        exclude = ["docs", "**/*.ckpt", "*.*"]
        workdir = "core"
        script = "job.sh"
        shards = 2
    """
    sha = site.configure(config, {"core/a.py": "core\n", "docs/a/b": "docs", "job.sh": script})
    origin.git("config", "uploadpack.allowFilter", "true")
    clone = tmp_path / "clone"
    origin.git("clone", "-q", "--sparse", "--filter=blob:none", origin.path.as_uri(), clone)
    Repo(clone).git("sparse-checkout", "set", "core")

    site.run(None, "--source-dir", clone, "--detach", expect=None)
    site.resume(output=(other := tmp_path / "other"), home="elsewhere", cwd=tmp_path)

    result = site.result(other)
    assert result["source"]["tree"] == origin.git("rev-parse", f"{sha}^{{tree}}")
    paths = [".gitattributes", ".gitmodules", "core/model.ckpt", "docs", "job.sh", "private"]
    assert result["source"]["left_out"] == {"count": 7, "paths": [*paths, "slurmgate.toml"]}
    assert result["settings"]["exclude"] == ["private", ".git*", "docs", "**/*.ckpt", "*.*"]
    assert result["workload"]["workdir"] == "core"
    lines = [line.split()[-1] for line in site.log(other).splitlines()]
    assert sorted(lines) == sorted(["core", "../README", "../core/a.py"] * 2)
    assert "Not staged:** .gitattributes" in (other / "summary.md").read_text()
    site.cli("verify", other, "--allow-unsigned", "--suite", "core")


def test_a_committed_report_is_no_pass_whether_or_not_it_is_excluded(site, tmp_path):
    suite = 'command = "true"\nworkdir = "core"\njunit = ["out/*.xml"]'
    config = f'[suites.kept]\n{suite}\n[suites.hidden]\n{suite}\nexclude = ["core/out"]'
    site.configure(config, {"core/out/old.xml": REPORT})
    for name in ("kept", "hidden"):
        flags = ["--suite", name, "--disk-wait", "1s"]
        site.run(None, *flags, key=site.key + name, output=tmp_path / name, expect=8)
        assert "core/out/*.xml" in site.result(tmp_path / name)["reason"]


def test_an_unusable_workdir_is_refused_before_the_cluster_is_touched(site):
    suite = {"command": "true", "workdir": "core", "exclude": ["core"]}
    lines = [f"{key} = {json.dumps(value)}" for key, value in suite.items()]
    site.configure("\n".join(["[suites.core]", *lines]), {"core/a": ""})

    assert "left out by `exclude`" in site.run(None, expect=3).text

    assert site.result()["outcome"] == "refused"
    assert not site.jobs()
    assert not site.root.exists()


def test_a_cache_is_built_in_the_root_after_a_setup_that_runs_in_the_workdir(site):
    config = """
        [caches.env]
        key_files = ["README", "core/env.sh"]
        build = "echo $WORD $(<README) > $SLURMGATE_JOB_CACHE_ENV/made"
        [suites.core]
        workdir = "core"
        exclude = ["absent"]
        caches = ["env"]
        setup = ". ./env.sh"
        command = "cat $SLURMGATE_JOB_CACHE_ENV/made env.sh"
    """
    site.repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},absent")
    site.configure(config, {"core/env.sh": "WORD=set\n"})
    site.run(None)
    assert site.log().endswith("set sample\nWORD=set\n")
