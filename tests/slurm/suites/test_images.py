"""Real Apptainer, and a squashfs image that the job makes from the node's own bash."""

import hashlib
import json

import pytest

import slurmgate
from slurmgate.model.errors import RefusedError
from tests.support import conda
from tests.support.outcomes import evidence
from tests.support.ssh_keys import make_key

BUILD = r"""#!/bin/bash
set -eu
echo "$SLURMGATE_JOB_KEY" >> "$SLURMGATE_JOB_CACHE/builds"
root=$(mktemp -d "$PWD/root.XXXX")
mkdir -p "$root"/{bin,etc,tmp,proc,sys,dev,var/tmp,.singularity.d/env}
cp "$BASH" "$root/bin/bash"
ln -s bash "$root/bin/sh"
for library in $(ldd "$BASH" | grep -o '/[^ ]*'); do cp -L --parents "$library" "$root"; done
touch "$root"/etc/{passwd,group,hosts,resolv.conf,made-by-the-build}
touch "$root/.singularity.d/env/99-base.sh" # as in every image that Apptainer builds
echo 'export PLAIN=from-the-image' > "$root/.singularity.d/env/90-environment.sh"
mksquashfs "$root" "$SLURMGATE_JOB_IMAGE" -quiet -no-progress -processors 1 -mem 64M
"""
INSIDE = "test -e /etc/made-by-the-build; test -e $SLURMGATE_JOB_CACHE/builds; echo workload-ran"
PLAIN = "$(echo no) `echo no` $HOME \"a\" 'b' \\n é,x=y\nsecond line"


@pytest.fixture
def configure(site):
    programs = conda.require("apptainer", "squashfs-tools")

    def write(suite=f'command = "{INSIDE}"', image='build = "build.sh"', files=None):
        setup = f"export PATH=$PATH:{programs} APPTAINER_BIND=$HOME; test -d $SLURMGATE_JOB_CACHE"
        toml = f"""
            [suites.aggregate]
            setup = "{setup}"
            env = {{APPTAINER_UNSQUASH = "1", PLAIN = {json.dumps(PLAIN)}}}
            {suite}
            [suites.aggregate.image]
            {image}
        """
        site.configure(toml, {"build.sh": BUILD, **(files or {})})

    return write


def run(site, outcome, **fields):
    slurmgate.run(site.cluster(), site.request(**fields))
    output = fields.get("output", site.output)
    assert site.result(output)["outcome"] == outcome, site.log(output)
    return evidence(output, outcome, sealed=None)


def builds(site):
    return (site.root / "cache/builds").read_text().split()


def test_an_image_is_built_then_reused_then_refused_once_changed(site, configure):
    bare = BUILD.replace("mksquashfs", 'rm -r "$root/.singularity.d"\nmksquashfs')
    configure(files={"build.sh": bare})
    digest = run(site, "passed")["image"]["sha256"]
    stored = site.root / "images" / digest
    assert hashlib.sha256(stored.read_bytes()).hexdigest() == digest
    assert list(stored.parent.iterdir()) == [stored]
    assert "workload-ran" in site.log()

    reuse = ["--suite", "aggregate", "--reuse-image-sha", digest]
    site.cli("preflight", *site.connection, *reuse[2:])
    site.run(None, *reuse, key="second", output=site.folder / "second")
    assert site.result(site.folder / "second")["image"]["sha256"] == digest
    assert "workload-ran" in site.log(site.folder / "second")

    data = bytearray(stored.read_bytes())
    data[-1] ^= 1  # in the padding, so the image would still run
    stored.chmod(0o644)
    stored.write_bytes(data)
    site.run(None, *reuse, key="third", output=site.folder / "third", expect=3)
    assert "has changed" in site.result(site.folder / "third")["reason"]
    assert "workload-ran" not in site.log(site.folder / "third")
    assert builds(site) == [site.key]


def test_a_missing_digest_is_refused(site, configure):
    configure()
    checked = site.cli("preflight", *site.connection, "--reuse-image-sha", "0" * 64, expect=3)
    assert "no image" in checked.text
    with pytest.raises(RefusedError, match="no image"):
        run(site, "refused", reuse_image_sha="0" * 64)


def test_a_missing_ready_image_is_refused_and_not_retried(site, configure):
    configure(image='name = "~/nowhere.sif"')
    with pytest.raises(RefusedError, match=r"no image .*nowhere\.sif"):
        run(site, "refused", retries=1)
    assert len(site.jobs()) == 1


@pytest.mark.parametrize(
    ("build", "code", "shards"), [("echo half > $SLURMGATE_JOB_IMAGE; exit 7", 7, 2), (":", 1, 1)]
)
def test_a_failed_build_fails_the_run_and_stores_nothing(site, configure, build, code, shards):
    configure(files={"build.sh": build})
    assert f"image build exited {code}" in run(site, "failed", shards=shards)["reason"]
    assert "workload-ran" not in site.log()
    assert not list((site.root / "images").iterdir())


def test_shards_build_once_and_a_script_in_the_ready_image_sees_only_its_own(site, configure):
    configure()
    digest = run(site, "passed", shards=2)["image"]["sha256"]
    assert site.log().count("workload-ran") == 2
    assert builds(site) == [site.key]

    ready = (site.root / "images" / digest).rename(site.root / "ready image.sqsh")
    script = f"""#!/bin/bash -ex
        {INSIDE}
        test "$PWD" = /workspace -a -e README -a -e /data/builds
        test ! -e {site.root} -a ! -e {site.lab.home}/.ssh -a ! -e ../job.json
        if echo > /data/new; then exit 1; fi
        echo > "$TMPDIR/scratch"; echo kept > "$SLURMGATE_JOB_CACHE/kept"
        printf %s "$PLAIN" > plain; printf %s "$TOKEN" > token
        echo "gpu=$CUDA_VISIBLE_DEVICES"
    """
    image = f'name = "{ready}"\nmounts = ["{site.root}/cache:/data:ro"]'
    configure('script = "test.sh"\ngpus = 1', image, {"test.sh": script})
    output, token = site.folder / "ready", "$(echo s3cr3t) 'q\" ${X}\nmore-of-it"
    fields = {"secret": {"TOKEN": token}, "artifact": ["plain", "token"]}
    result = run(site, "passed", run_key="ready", output=output, **fields)
    assert result["image"]["sha256"] == digest
    assert (output / "artifacts/plain").read_text() == PLAIN
    assert (output / "artifacts/token").read_text() == token
    assert (site.root / "cache/kept").exists()
    assert "gpu=0" in site.log(output)
    assert "s3cr3t" not in site.log(output)


def test_a_host_with_no_scheduler_runs_an_image_too(site, configure):
    configure()
    route = {"ssh_config": site.ssh_config, "ssh_host": site.lab.ssh_host}
    host = slurmgate.Host(**route, remote_root=str(site.root))

    result = slurmgate.run(host, site.request())

    assert result.passed, site.log()
    assert "workload-ran" in site.log()
    assert (site.root / "images" / result.image.sha256).is_file()
    assert not site.jobs()


def test_a_workdir_holds_inside_the_image(site, configure):
    command = "echo at $PWD $(pwd -P) $SLURM_SUBMIT_DIR $(<name) $(<../../README)"
    configure(f'workdir = "pkg/core"\ncommand = "{command}"', files={"pkg/core/name": "core"})
    run(site, "passed")
    assert f"at {'/workspace/pkg/core ' * 3}core sample\n" in site.log()


@pytest.mark.extended
def test_a_cache_is_built_in_the_image_at_the_path_where_it_is_used(site, configure):
    suite = """
        caches = ["env"]
        command = '''read -r path <$SLURMGATE_JOB_CACHE_ENV/path; echo "$path"
            [ "$path" = "$SLURMGATE_JOB_CACHE_ENV" ]; ! echo >"$path/new"'''
        [caches.env]
        key_files = ["README"]
        build = '''test -e /etc/made-by-the-build; [ "$(echo *)" = README ]
            echo $SLURMGATE_JOB_CACHE_ENV >$SLURMGATE_JOB_CACHE_ENV/path'''
    """
    configure(suite)
    first = run(site, "passed")
    assert "/slurmgate/caches/env\n" in site.log()
    assert "Read-only file system" in site.log()
    reuse = {"reuse_image_sha": first["image"]["sha256"], "output": site.folder / "again"}
    again = run(site, "passed", run_key="again", **reuse)
    assert [result["caches"][0]["built"] for result in (first, again)] == [True, False]


@pytest.mark.extended
def test_a_container_gets_its_timings_and_a_changed_image_file_ends_reuse(site, configure):
    signing_key = make_key(site.folder / "signing-key").private
    suite = """
        command = '''echo "timings: $(<"${SLURMGATE_JOB_TIMINGS:-/dev/null}")"
            echo '<testsuite><testcase name="a" time="2"/></testsuite>' > junit.xml'''
        junit = ["junit.xml"]
        reuse = "1h"
    """

    def reused_from(key):
        fields = {"run_key": key, "output": site.folder / key, "signing_key": signing_key}
        return run(site, "passed", **fields)["reused_from"]

    configure(suite)
    assert reused_from("built") is None
    (image,) = site.root.glob("images/*")
    configure(suite, image=f'name = "{image}"')
    assert [reused_from("named"), reused_from("same")] == [None, "named"]
    assert 'timings: {"a": 2.0}' in site.log(site.folder / "named")
    image.touch()
    assert reused_from("changed") is None


@pytest.mark.extended
def test_an_image_is_built_and_entered_with_the_tree_in_scratch(site, configure):
    disk = site.lab.home / f"{site.root.name}-disk"
    site.lab.run("mkdir", disk)
    command = f"{INSIDE}; test -e README; echo > $TMPDIR/t; echo $PWD > out"
    configure(f'command = "{command}"\nscratch = "{disk}"\nartifacts = ["out"]')
    run(site, "passed")
    assert (site.output / "artifacts/out").read_text() == "/workspace\n"
    assert not list(disk.iterdir())


@pytest.mark.extended
def test_an_approved_commits_image_serves_no_other_commit(site, configure):
    configure(suite=f'command = "{INSIDE}"\nconfine = false')
    first, second = site.repo.commit({"a": "a"}), site.repo.commit({"b": "b"})
    digest = run(site, "passed", source_sha=first, approved_by="maria")["image"]["sha256"]
    assert [path.parts[-4] for path in site.root.rglob(f"images/{digest}")] == ["scopes"]

    def reuse(key, **fields):
        return {"run_key": key, "output": site.folder / key, "reuse_image_sha": digest, **fields}

    run(site, "passed", **reuse("same", source_sha=first, approved_by="maria"))
    for fields in (reuse("reviewed"), reuse("other", source_sha=second, approved_by="maria")):
        with pytest.raises(RefusedError, match=digest):
            run(site, "refused", **fields)
