"""verify --suite on real runs, whoever seals them."""

import json

import pytest

import slurmgate
from slurmgate import RefusedError
from tests.support.ssh_keys import make_key

FACTS = ("suite", "workload", "resources", "settings", "overrides", "request_sha256")


@pytest.fixture
def key(site, tmp_path):
    site.configure('[suites.release]\ncommand = "echo checked"\nenv = {A = "private"}\n')
    return make_key(tmp_path / "signing-key")


def detach(site, key, command=None, **fields):
    request = site.request(command, suite="release", detach=True, signing_key=key.private, **fields)
    return slurmgate.run(site.cluster(), request)


def resume_on(machine, site, key):
    """The machine that started the run is None."""
    output = site.folder / (machine or "again")
    with pytest.MonkeyPatch.context() as patch:
        if machine:
            patch.setenv("XDG_STATE_HOME", str(site.folder / f"{machine}-state"))
        slurmgate.resume(site.cluster(), site.key, output=output, signing_key=key.private)
    return output


def set_provenance(site, provenance):
    path = site.root / "runs" / site.key / "run.json"
    record = json.loads(path.read_text())
    record["plan"]["provenance"] = provenance
    path.write_text(json.dumps(record))


def test_another_machine_seals_the_same_facts_of_a_suites_own_run(site, key):
    started = detach(site, key, time_limit="5m")

    output = resume_on("second", site, key)

    sealed = slurmgate.verify(output, public_key=key.public, suite="release")
    assert sealed.passed
    assert [getattr(sealed, name) for name in FACTS] == [getattr(started, name) for name in FACTS]
    assert (sealed.workload["command"], sealed.workload["env"]) == ("echo checked", ["A"])
    assert [each.name for each in sealed.overrides] == ["time_limit"]
    assert "private" not in (output / "result.json").read_text()
    with pytest.raises(RefusedError, match="not for 'nightly'"):
        slurmgate.verify(output, public_key=key.public, suite="nightly")


def test_a_workload_cannot_hide_that_it_replaced_the_suites_command(site, key):
    detach(site, key, ["true"])
    assert slurmgate.verify(resume_on("second", site, key), public_key=key.public).passed
    check = ["--public-key", f"{key.path}.pub", "--suite", "release"]
    assert (
        "overrode its command" in site.cli("verify", site.folder / "second", *check, expect=3).text
    )

    set_provenance(site, {"overrides": [], "withheld": []})

    with pytest.raises(RefusedError, match="overrode its command"):
        slurmgate.verify(resume_on(None, site, key), public_key=key.public, suite="release")
    with pytest.raises(RefusedError, match="not signed"):
        slurmgate.verify(resume_on("third", site, key), public_key=key.public, suite="release")


def test_a_run_with_no_provenance_is_attached_to_by_the_same_request(site, key):
    """As the first release left it."""
    detach(site, key, env={"B": "1"})
    set_provenance(site, None)

    request = site.request(suite="release", env={"B": "1"}, signing_key=key.private)

    assert slurmgate.run(site.cluster(), request).passed
    assert len(site.jobs(site.key)) == 1
    with pytest.raises(RefusedError, match="overrode its env"):
        slurmgate.verify(site.output, public_key=key.public, suite="release")
