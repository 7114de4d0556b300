"""attestation.json: an in-toto statement over the other files, in a DSSE envelope."""

import base64
import hashlib
import json
from typing import TYPE_CHECKING

from slurmgate.evidence.folder import ATTESTATION, MAX_RECORD, OutputFolder
from slurmgate.model.result import Result

if TYPE_CHECKING:
    from slurmgate.evidence.keys import SigningKey

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:slurmgate:run:1"

BOUND = (
    *("format", "run_key", "backend", "suite", "source", "controller", "request_sha256"),
    *("image", "host_keys", "jobs", "tests", "outcome", "exit_code"),
)


def signed_message(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %s %d %s" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def seal(folder: OutputFolder, result: Result, key: "SigningKey | None") -> None:
    """Write attestation.json with the digest of every file, signed if there is a key."""
    fields = result.to_dict()
    statement = {
        "_type": STATEMENT_TYPE,
        "subject": [
            {"name": name, "digest": {"sha256": folder.files.digest(name)}}
            for name in sorted(folder.written)
        ],
        "predicateType": PREDICATE_TYPE,
        "predicate": {
            **{name: fields[name] for name in BOUND},
            # Named, so that verify can tell them from files that were added later.
            "other_files": sorted(set(folder.files.names()) - folder.written),
        },
    }
    payload = json.dumps(statement, sort_keys=True).encode()
    signatures = (
        [{"keyid": key.public.fingerprint, "sig": key.sign(signed_message(payload))}] if key else []
    )
    envelope = {
        "payloadType": PAYLOAD_TYPE,
        "payload": base64.b64encode(payload).decode(),
        "signatures": signatures,
    }
    folder.write(ATTESTATION, json.dumps(envelope, indent=2) + "\n")


def digests(folder: OutputFolder, seal: str | None) -> dict[str, str]:
    """Return each sealed file's digest, if the attestation has the digest `seal`, or else none."""
    try:
        data = folder.files.read(ATTESTATION, MAX_RECORD)
    except OSError:
        return {}
    if seal is None or hashlib.sha256(data).hexdigest() != seal:
        return {}
    subjects = json.loads(base64.b64decode(json.loads(data)["payload"]))["subject"]
    return {ATTESTATION: seal, **{each["name"]: each["digest"]["sha256"] for each in subjects}}
