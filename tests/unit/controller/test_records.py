import pytest
from attrs import evolve

from slurmgate.controller.records import ENDED, LocalRecord, Origin, Records, settings_of
from slurmgate.model.clusters import Slurm
from slurmgate.model.errors import InputError

HERE = Origin("/project", "job-1")


def save(key, started_at=1.0, origin=HERE, host="a", **more):
    record = LocalRecord(
        run_key=key,
        origin=origin,
        backend="slurm",
        settings=settings_of(Slurm(ssh_host=host)),
        output=f"/out/{host}",
        digest=None,
        started_at=started_at,
        **more,
    )
    Records().save(record)
    return record


def test_the_current_run_is_the_active_one_of_this_folder_and_job():
    save("elsewhere", origin=Origin("/project", "job-2"))
    assert Records().current(HERE) is None
    ended = save("ended", 9.0, state=ENDED)
    assert Records().current(HERE) == ended
    active = save("one")
    assert Records().current(HERE) == active
    save("two", 2.0)
    with pytest.raises(InputError, match="active: one, two"):
        Records().current(HERE)


@pytest.mark.parametrize(
    ("difference", "current"),
    [
        ({}, "latest"),
        ({"seal": None}, "first"),  # the repeat never reached the cluster
        ({"digest": "another request"}, "first"),
        ({"settings": {"ssh_host": "a", "remote_root": "/other"}}, "first"),
        ({"started_at": 0.5}, "first"),  # a rented machine runs a finished key anew
    ],
)
def test_a_run_has_ended_once_its_repeat_in_another_output_is_sealed(difference, current):
    repeat = {"output": "/out/again", "started_at": 2.0, "state": ENDED, "seal": "abc"}
    Records().save(evolve(save("first"), **repeat | difference))
    save("latest", 3.0, state=ENDED)
    assert Records().current(HERE).run_key == current


def test_a_key_is_found_exactly_and_on_the_cluster_that_was_named():
    wanted = save("k-1")
    save("k-1", 2.0, host="b")
    save("k-10", 3.0)
    assert Records().find("k-1", HERE, Slurm(ssh_host="a"), None) == wanted


def test_damaged_records_are_skipped_and_only_ended_ones_expire():
    active = save("active")
    save("ended", state=ENDED)
    for number, damage in enumerate((b"", b"[]", b'{"format": 1}', b"\xff")):
        (Records().folder / "runs" / f"active.{number}.json").write_bytes(damage)
    Records().forget_ended(60)
    assert Records().find("ended", HERE, None, None) is None
    assert Records().find("active", HERE, None, None) == active
