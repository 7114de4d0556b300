"""A suite with a cache, whose build would gladly install the commit's code if it could."""

from typing import NamedTuple

from tests.support.command import Command

CONFIG = """
[caches.env]
key_files = ["deps*.txt"]
build = '''{before}
cp -R . "$SLURMGATE_JOB_CACHE_ENV"'''

[suites.unit]
caches = ["env"]
command = '''cmp deps.txt "$SLURMGATE_JOB_CACHE_ENV/deps.txt" || exit 9
PATH=$SLURMGATE_JOB_CACHE_ENV:$PWD:$PATH; . code.sh'''
"""


class Run(NamedTuple):
    key: str
    command: Command
    expected: int


def start_both_commits(site, before, count, *flags):
    """Start runs of a good and a broken commit in turn. `before` begins the cache's build."""
    good = site.configure(CONFIG.format(before=before), {"deps.txt": "one\n", "code.sh": "true\n"})
    broken = site.repo.commit({"code.sh": "false\n"})
    runs = []
    for number in range(count):
        key, sha = f"{site.key}-{number}", (good, broken)[number % 2]
        command = site.start(None, "--source-sha", sha, *flags, key=key, output=site.folder / key)
        runs.append(Run(key, command, number % 2))
    return runs


def builds(site, runs):
    """Count the runs that built the cache. All must have used the same one."""
    results = [site.result(site.folder / run.key) for run in runs]
    assert [result["exit_code"] for result in results] == [run.expected for run in runs]
    assert len({result["caches"][0]["key"] for result in results}) == 1
    return sum(result["caches"][0]["built"] for result in results)
