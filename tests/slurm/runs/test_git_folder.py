"""With `git = true` every shard has a `.git`, which is cached and checked like the tree."""

import random

import pytest

import slurmgate
from tests.support.outcomes import evidence
from tests.support.site_faults import attempt_folder

CONFIG = """
[suites.version]
git = true
command = "git diff-index --quiet HEAD && git describe --dirty"
"""


@pytest.fixture
def tagged(site):
    site.repo.commit({}, message=random.Random(1).randbytes(40_000).hex())
    site.repo.git("tag", "-am", "release", "v1.0")
    site.configure(CONFIG)
    return site


def test_each_shard_has_the_version_and_a_warm_run_sends_no_history(tagged, tmp_path):
    def run(key):
        request = tagged.request(suite="version", shards=2, run_key=key, output=tmp_path / key)
        result = slurmgate.run(tagged.cluster(), request)
        assert result.passed, tagged.log(result.output)
        lines = sorted(tagged.log(result.output).splitlines())
        assert lines == [f"[shard {n}] {tagged.repo.git('describe')}" for n in range(2)]
        assert evidence(result.output, "passed")["workload"]["git"] is True
        return result.transfer.sent_bytes

    assert run("cold") - run("warm") > 40_000


def test_purged_tags_never_give_another_version(tagged):
    tags = attempt_folder(tagged) / "work/.git/packed-refs"
    tagged.shim("sbatch", f'rm {tags}; exec $REAL "$@"')
    result = slurmgate.run(tagged.cluster(), tagged.request(suite="version"))
    assert result.outcome == "infrastructure"
    assert ".git/packed-refs is missing" in result.reason
