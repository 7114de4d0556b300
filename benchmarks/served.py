"""A warm run through `serve`, against the same run with an ordinary key."""

import os

from benchmarks import rivals
from benchmarks.common import MB, commit_tree
from tests.support.served import ServedSite

_FILES, _SIZE = 2000, 20 * MB
_ROUNDS = int(os.environ.get("BENCH_ROUNDS", 15))


def measure(lab, folder):
    with ServedSite(lab, folder) as site:
        changing = commit_tree(site.repo, _FILES, _SIZE)[0]
        site.suite("date +ended=%s.%N")
        with_shell = ["--ssh-config", lab.ssh_config, "--ssh-host", lab.ssh_host]
        served, ordinary = [], []
        for _ in range(1 + _ROUNDS):  # the first round fills the mirror and the source cache
            for seconds, connection in ((served, site.connection), (ordinary, with_shell)):
                rivals.change_one_file(site, changing)
                site.push()  # so every served run has a commit to fetch
                rivals.pause()
                seconds.append(rivals.with_suite(site, connection).total)
    return [rivals.compared("Warm served run", served[1:], ordinary[1:], 1.5, "an ordinary one")]
