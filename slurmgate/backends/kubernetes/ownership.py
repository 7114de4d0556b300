"""Recognises our Jobs. A Job is ours only if its name, labels and annotations all agree."""

import hashlib
import re

from attrs import field, frozen

from slurmgate.backends.kubectl import Object

MANAGED = "app.kubernetes.io/managed-by"
FORMAT, KEY, DIGEST, ATTEMPT = (
    f"slurmgate/{name}" for name in ("format", "run-key", "request", "attempt")
)


@frozen
class OwnJob:
    key: str
    digest: str
    attempt: int
    found: Object = field(eq=False, repr=False)

    @property
    def name(self) -> str:
        return job_name(self.key, self.attempt)

    @property
    def uid(self) -> str:
        return str(self.found["metadata"]["uid"])


def job_name(key: str, attempt: int) -> str:
    """Return a name that every controller agrees on, so only one can create the Job."""
    return f"slurmgate-{_shortened(key)}-{attempt}"


def labels(key: str) -> dict[str, str]:
    fits = len(key) <= 63 and key[-1].isalnum()
    return {MANAGED: "slurmgate", KEY: key if fits else _shortened(key)}


def annotations(key: str, digest: str, attempt: int) -> dict[str, str]:
    return {FORMAT: "1", KEY: key, DIGEST: digest, ATTEMPT: str(attempt)}


def selector(key: str | None) -> str:
    wanted = labels(key) if key else {MANAGED: "slurmgate"}
    return "--selector=" + ",".join(f"{name}={value}" for name, value in wanted.items())


def recognise(job: Object) -> OwnJob | None:
    metadata = job["metadata"]
    notes = metadata.get("annotations", {})
    key, attempt = notes.get(KEY, ""), notes.get(ATTEMPT, "")
    if not re.fullmatch(r"[\w-]{1,96}", key, re.A) or not re.fullmatch(r"[0-9]{1,2}", attempt):
        return None
    own = OwnJob(key, notes.get(DIGEST, ""), int(attempt), job)
    labelled = labels(key).items() <= metadata.get("labels", {}).items()
    readable = notes.get(FORMAT) == "1" and own.digest
    return own if labelled and readable and metadata["name"] == own.name else None


def _shortened(key: str) -> str:
    """Fit the key into a short lower-case name. The hash keeps different keys apart."""
    readable = key[:32].lower().replace("_", "-")
    return f"{readable}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
