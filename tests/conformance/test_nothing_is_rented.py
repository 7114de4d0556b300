"""A commit that staging would refuse is refused before a machine is asked for."""

import zlib

import pytest


def lose_lfs_content(repo):
    repo.add_lfs_file("weights", "many numbers")
    repo.store_lfs_object("many numbers").unlink()
    return "weights"


def damage_lfs_content(repo):
    repo.add_lfs_file("weights", "many numbers")
    repo.store_lfs_object("many numbers").write_text("MANY NUMBERS")
    return "does not match its pointer"


def damage_a_file(repo):
    repo.commit({"code": "true\n"})
    oid = repo.git("rev-parse", "HEAD:code")
    (stored := repo.git_dir / "objects" / oid[:2] / oid[2:]).unlink()
    stored.write_bytes(zlib.compress(b"blob 5\0evil\n"))
    return "code"


@pytest.mark.parametrize("spoil", [lose_lfs_content, damage_lfs_content, damage_a_file])
def test_a_refusal_comes_before_the_wait_for_a_machine(rented, spoil):
    cause = spoil(rented.repo)

    with rented.occupy():  # a run that asked for a machine would end at its queue timeout
        flags = [*rented.gpu_flags, "--queue-timeout", "20s"]
        dry = rented.run("true", *flags, "--dry-run", expect=3)
        run = rented.run("true", *flags, expect=3)

    assert cause in dry.text
    assert cause in run.text
    assert rented.result()["outcome"] == "refused"
    assert "waiting" not in run.text
    assert not rented.leftovers(rented.key)
