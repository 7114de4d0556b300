"""Decides how far to trust a plan that was read back from the cluster.

A workload can write anything into its run's folder. So a stored plan must match its digest, and it
is signed for only if this machine or this signing key admitted it in the first place.
"""

from typing import TYPE_CHECKING

from slurmgate.controller.recorder import Recorder
from slurmgate.model.errors import RefusedError
from slurmgate.model.events import Notice
from slurmgate.model.plan import Plan, RunRecord

if TYPE_CHECKING:
    from slurmgate.evidence.keys import SigningKey


def parse_signing_key(text: str | bytes | None) -> "SigningKey | None":
    if text is None:
        return None
    from slurmgate.evidence.keys import SigningKey  # slow to import, and seldom needed

    return SigningKey(text)


def accept_stored_plan(stored: RunRecord, recorder: Recorder) -> Plan:
    plan, key = stored.plan, recorder.signing_key
    assert plan
    if plan.digest != stored.digest or plan.run_key != recorder.record.run_key:
        raise RefusedError(
            "The run's record on the cluster does not match its digest. It was altered."
        )
    admitted_here = recorder.record.digest == plan.digest
    if key and not admitted_here and not key.has_vouched_for(plan.full_digest, stored.signature):
        recorder.leave_unsigned()
        message = "The evidence is not signed: neither this machine nor this key admitted the run."
        recorder.notifier.notify(Notice(message, warning=True))
    elif stored.signature and not key and not recorder.is_sealed:
        message = "The run was started with a signing key, and this command has none."
        recorder.notifier.notify(Notice(message, warning=True))
    recorder.set_plan(plan, recorder.record.provenance if admitted_here else plan.provenance)
    return plan
