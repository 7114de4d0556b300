"""`--worktree` with one edited file of 20,000, against a run of such an edit as a commit."""

import secrets

from attrs import evolve

from benchmarks import rivals
from benchmarks.common import MB, commit_tree
from tests.support.site import Site

_FILES, _SIZE = 20_000, 300 * MB
_ROUNDS = 7
_MOST = 1.3


def measure(lab, folder):
    committed, edited = [], []
    with Site(lab, folder) as site:
        changing = commit_tree(site.repo, _FILES, _SIZE)[0]
        rivals.with_slurmgate(site)  # fills the cache
        # Removing a tree now and then waits seconds for the disk to write back, at a steady beat.
        # So neither kind of run always goes first.
        for times in ([committed, edited, edited, committed] * _ROUNDS)[: 2 * _ROUNDS]:
            if times is committed:
                rivals.change_one_file(site, changing)
                # Naming the commit spares this run the search for uncommitted changes.
                flags = ["--source-sha", site.repo.head]
            else:
                (site.repo.path / changing).write_text(f"# {secrets.token_hex(16)}\n")
                flags = ["--worktree"]
            rivals.pause()
            times.append(rivals.with_slurmgate(site, flags=flags).total)
        rivals.empty_cache(site)
    row = rivals.compared("`--worktree`, one edited file of 20,000", edited, committed, _MOST)
    return [evolve(row, target=f"at most {_MOST} of a committed run")]
