"""The same 2,000 files again with `reuse`, against the script's run of an instant job."""

from benchmarks import rivals
from benchmarks.common import MB, Row, commit_tree
from tests.support.site import Site
from tests.support.ssh_keys import make_key

_ROUNDS = 5
_SUITE = '[suites.unit]\ncommand = "true"\nreuse = "1d"\n'


def measure(lab, folder):
    with Site(lab, folder) as site:
        site.configure(_SUITE)
        commit_tree(site.repo, 2000, 20 * MB)
        site.env["SLURMGATE_SIGNING_KEY"] = make_key(folder / "signing-key").private
        site.run(None)
        ours, script, jobs = [], [], 0
        for number in range(_ROUNDS):
            site.repo.commit({})  # as a merge gives a new commit of a tested tree
            key, output = f"again-{number}", folder / f"again-{number}"
            ours.append(rivals.timed_run(site, key=key, output=output))
            assert site.result(output)["reused_from"] == site.key
            jobs += len(site.jobs(key))
            rivals.pause()
            script.append(rivals.by_hand(site).total)
    return [
        rivals.compared("The same tree again, with `reuse`", ours, script, 0.4),
        Row("Its jobs", str(jobs), "none", jobs == 0),
    ]
