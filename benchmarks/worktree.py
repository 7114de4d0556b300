"""`--worktree` with one edited file of 20,000, against a run of such an edit as a commit."""

import secrets

from attrs import evolve

from benchmarks import rivals
from benchmarks.common import MB, commit_tree
from tests.support.site import Site

_FILES, _SIZE = 20_000, 300 * MB
_ROUNDS = 5
_MOST = 1.3


def measure(lab, folder):
    committed, edited = [], []
    with Site(lab, folder) as site:
        changing = commit_tree(site.repo, _FILES, _SIZE)[0]
        rivals.with_slurmgate(site)  # fills the cache
        for _ in range(_ROUNDS):
            rivals.change_one_file(site, changing)
            # Naming the commit spares this run the search for uncommitted changes.
            named = ["--source-sha", site.repo.head]
            rivals.pause()
            committed.append(rivals.with_slurmgate(site, flags=named).total)
            (site.repo.path / changing).write_text(f"# {secrets.token_hex(16)}\n")
            rivals.pause()
            edited.append(rivals.with_slurmgate(site, flags=["--worktree"]).total)
        rivals.empty_cache(site)
    row = rivals.compared("`--worktree`, one edited file of 20,000", edited, committed, _MOST)
    return [evolve(row, target=f"at most {_MOST} of a committed run")]
