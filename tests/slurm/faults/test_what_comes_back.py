"""Whatever a real job leaves or prints is data: bounded, kept in the folder, and accounted for."""

import re

import pytest

import slurmgate
from tests.support.outcomes import evidence


def run(site, script, **fields):
    request = site.request(["bash", "-ec", script], disk_wait=1, **fields)
    return slurmgate.run(site.cluster(), request)


def omitted(site):
    listed = evidence(site.output, "passed")["omitted"]
    return {entry["path"].removeprefix("artifacts/"): entry["reason"] for entry in listed}


def collected(site):
    top = site.output / "artifacts"
    files = (path for path in top.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(top)) for path in files}


def test_odd_names_links_and_fifos(site):
    outside = site.folder / "outside"
    outside.mkdir()
    (outside / "file").write_text("mine")
    (site.output / "artifacts/o").mkdir(parents=True)
    (site.output / "artifacts/o/planted-folder").symlink_to(outside)
    (site.output / "artifacts/o/planted-file").symlink_to(outside / "file")
    script = r"""
        mkdir -p o/planted-folder o/.git; cd o
        for name in 'a b' é -rf '$(id)' '..x' 'back\slash' $'line\n::error::' $'\e[2J' $'\xff' \
            planted-folder/file planted-file .git/config; do echo job > "./$name"; done
        ln -s ../README link; ln -s .. up; ln -s loop loop; mkfifo fifo
        echo job > locked; chmod 0 locked
    """

    run(site, script, artifact=["o/**"])

    kept = {"a b", "é", "-rf", "$(id)", "..x", "back\\slash"}
    assert collected(site) == {f"o/{name}" for name in kept}
    reasons = omitted(site)
    unsafe = [r"line\n::error::", r"\x1b[2J", r"\udcff", ".git/config"]
    expected = {
        **dict.fromkeys(unsafe, "not safe"),
        **dict.fromkeys(["link", "up", "loop"], "symbolic link"),
        "fifo": "not a regular file",
        "locked": "could not be read",
        "planted-folder/file": "cannot be stored",
        "planted-file": "already held",
    }
    assert reasons.keys() == {f"o/{name}" for name in expected}
    assert all(words in reasons[f"o/{name}"] for name, words in expected.items()), reasons
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("file", "mine")]


def test_a_tree_that_became_a_link_is_neither_read_nor_pruned(site):
    elsewhere = site.root.with_suffix(".elsewhere")
    script = f'mkdir {elsewhere}; touch {elsewhere}/{{a,b}}; mv "$PWD" "$PWD.old"; '

    run(site, script + f'ln -s {elsewhere} "$PWD"', artifact=["a"])

    assert not collected(site)
    assert omitted(site).keys() == {"a"}
    assert {path.name for path in elsewhere.iterdir()} == {"a", "b"}


def test_each_limit_holds_and_names_its_flag(site):
    script = """
        mkdir o; truncate -s 1T o/a; truncate -s 1000 o/b o/c; touch o/d o/e o/f
        echo first; seq 2000000; echo last
    """
    limits = {"max_files": 3, "max_file_size": "1K", "max_total_size": 1500, "max_log_size": "64K"}

    run(site, script, artifact=["o/*"], **limits)

    assert collected(site) == {"o/b", "o/d", "o/e"}
    flags = {path: re.search(r"--[a-z-]+", why)[0] for path, why in omitted(site).items()}
    assert flags == {
        "o/a": "--max-file-size",
        "o/c": "--max-total-size",
        "o/f": "--max-files",
        "job.log": "--max-log-size",
    }
    whole = "first\n" + "".join(f"{n}\n" for n in range(1, 2_000_001)) + "last\n"
    head, skipped, tail = re.split(r"\n\[slurmgate: left out (\d+) .*\]\n", site.log())
    assert (head, int(skipped), tail) == (whole[:32768], len(whole) - 65536, whole[-32768:])
    assert sum(path.stat().st_size for path in site.root.rglob("log-*")) <= 3 * 32768


def test_a_log_without_end_stays_bounded_on_both_sides_until_it_is_stopped(site):
    sizes = site.root.with_suffix(".sizes")
    # It measures while `yes` still runs, and leaves it running.
    script = f"""
        echo first; yes &
        until ls .. | grep -qE '^log-0[.][0-9]{{3}}'; do sleep 0.01; done
        ls .. | grep -c '^log-' > {sizes}
    """

    result = run(site, script, max_log_size="64K", controller_timeout=100)

    assert result.passed, result.reason
    assert int(sizes.read_text()) <= 5
    assert site.log().startswith("first\ny\n")
    assert len(site.log()) < 65536 + 200
    assert "job.log" in omitted(site)


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        (r"ln -s $'\xff\e[2J' ../stop; sleep 600", "cancelled"),
        (
            "mkfifo ../ended.json ../log-1.0; ln -s ../README ../log-2.0; mkdir ../exit-1; "
            f"touch ../log-0.{'9' * 200} ../log-0.²; seq 100000; exit 1",
            "failed",
        ),
    ],
    ids=["a stop mark", "records and logs"],
)
def test_junk_among_the_jobs_own_records_still_gives_a_verdict(site, script, outcome):
    result = run(site, script, max_log_size="64K", controller_timeout=100)

    evidence(site.output, outcome)
    assert result.complete
    assert result.reason.isprintable()
    assert not site.live_jobs()
