"""Signed runs on the lab, and what verify makes of them."""

import json
import shutil

import attrs
import pytest
from cryptography.hazmat.primitives import serialization
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

import slurmgate
from slurmgate import InputError, RefusedError
from slurmgate.evidence.verification import verify
from slurmgate.model import codec
from slurmgate.model.plan import RunRecord
from tests.support.ssh_keys import make_key


@pytest.fixture
def key(tmp_path):
    return make_key(tmp_path / "signing-key")


def test_a_signed_run_verifies_and_no_change_to_it_does(site, key, tmp_path):
    script = "echo a > a; echo b > b; env > seen"
    request = site.request(script, artifact=["a", "b"], keep_tree=True, signing_key=key.private)
    assert slurmgate.run(site.cluster(), request).passed
    slurmgate.finalize(site.cluster(), site.key, cancel_if_active=True, output=site.output)
    out = site.output
    site.cli("verify", out, "--public-key", f"{key.path}.pub", "--source-sha", site.repo.head)

    stored = b"".join(p.read_bytes() for p in site.root.rglob("*") if p.is_file())
    assert b"SLURMGATE_JOB_KEY=" in stored
    assert not any(line.encode() in stored for line in key.private.splitlines()[1:-1])

    public = serialization.load_ssh_public_key(key.public.encode())
    theirs = SSlibKey.from_crypto(public, keyid=key.fingerprint)
    envelope = Envelope.from_dict(json.loads((out / "attestation.json").read_text()))
    assert list(envelope.verify([theirs], 1)) == [key.fingerprint]
    assert json.loads(envelope.payload)["predicate"]["source"]["sha"] == site.repo.head
    envelope.payload += b" "
    with pytest.raises(VerificationError):
        envelope.verify([theirs], 1)

    with pytest.raises(RefusedError, match="another key"):
        verify(out, public_key=make_key(tmp_path / "other").public)
    with pytest.raises(RefusedError, match="not for 0000"):
        verify(out, public_key=key.public, source_sha="0" * 40)
    with pytest.raises(InputError, match="Give all of it"):
        verify(out, public_key=key.public, source_sha=site.repo.head[:12])

    for path in [p for p in out.rglob("*") if p.is_file() and p.stat().st_size]:
        original = path.read_bytes()
        changed = bytearray(original)
        changed[len(changed) // 2] ^= 1
        path.write_bytes(changed)
        with pytest.raises(RefusedError, match=path.name):
            verify(out, public_key=key.public)
        path.write_bytes(original)

    shutil.move(out / "artifacts/a", tmp_path / "a")
    (out / "artifacts/a").symlink_to(tmp_path / "a")
    (out / "artifacts/b").unlink()
    added = [f"extra-{number}" for number in range(300)]
    for name in added:
        (out / name).touch()
    with pytest.raises(RefusedError) as refusal:
        verify(out, public_key=key.public)
    assert set(str(refusal.value).split("\n  ")[1:]) == {
        "changed: artifacts/a",
        "missing: artifacts/b",
        *(f"added: {name}" for name in added),
    }


def test_an_unreviewed_unsigned_failure_needs_both_allowances(site, key):
    slurmgate.run(site.cluster(), site.request("exit 4", allow_unreviewed=True))
    with pytest.raises(RefusedError, match="not signed"):
        verify(site.output, public_key=key.public, allow_unreviewed=True)
    with pytest.raises(RefusedError, match="unreviewed"):
        verify(site.output, allow_unsigned=True)
    site.cli("verify", site.output, "--allow-unsigned", "--allow-unreviewed", expect=1)


def test_another_machine_signs_only_the_plan_that_the_key_admitted(
    site, key, tmp_path, monkeypatch
):
    def resume_on(machine):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / f"{machine}-state"))
        output = tmp_path / machine
        slurmgate.resume(site.cluster(), site.key, output=output, signing_key=key.private)
        return output

    request = site.request("true", allow_unreviewed=True, detach=True, signing_key=key.private)
    slurmgate.run(site.cluster(), request)
    assert verify(resume_on("second"), public_key=key.public, allow_unreviewed=True).passed

    # The workload's account owns this file, so it can claim to have been reviewed.
    path = site.root / "runs" / site.key / "run.json"
    record = codec.loads(path.read_bytes(), RunRecord)
    plan = attrs.evolve(record.plan, source=attrs.evolve(record.plan.source, admission="branch"))
    path.write_text(codec.dumps(attrs.evolve(record, plan=plan)))
    with pytest.raises(RefusedError, match="altered"):
        resume_on("third")
    path.write_text(codec.dumps(attrs.evolve(record, plan=plan, digest=plan.digest)))
    with pytest.raises(RefusedError, match="not signed"):
        verify(resume_on("fourth"), public_key=key.public)


def test_sealing_a_signed_run_without_the_key_is_a_warning(site, key):
    slurmgate.run(site.cluster(), site.request("true", detach=True, signing_key=key.private))

    assert "started with a signing key" in site.resume().text
