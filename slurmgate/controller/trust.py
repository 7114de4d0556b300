"""Decides how far to trust a plan that was read back from the cluster.

A workload can write anything into its run's folder. So a stored plan must match its digest, and it
is signed for only if this machine or this signing key admitted it in the first place.
"""

from typing import TYPE_CHECKING

from slurmgate.controller.recorder import Recorder
from slurmgate.model.errors import RefusedError
from slurmgate.model.events import Notice
from slurmgate.model.plan import Lane, Plan, RunRecord
from slurmgate.workspace.folders import RunFolder

if TYPE_CHECKING:
    from slurmgate.evidence.keys import SigningKey

_NOT_ADMITTED = "The evidence is not signed: neither this machine nor this key admitted the run."
_NO_KEY = "The run was started with a signing key, and this command has none."


def parse_signing_key(text: str | bytes | None) -> "SigningKey | None":
    if text is None:
        return None
    from slurmgate.evidence.keys import SigningKey  # slow to import, and seldom needed

    return SigningKey(text)


def accept_stored_plan(stored: RunRecord, recorder: Recorder) -> Plan:
    plan = stored.plan
    assert plan
    if plan.digest != stored.digest or plan.run_key != recorder.record.run_key:
        raise RefusedError(
            "The run's record on the cluster does not match its digest. It was altered."
        )
    admitted_here = recorder.record.digest == plan.digest
    _sign_only_if_admitted(recorder, admitted_here, plan.full_digest, stored.signature)
    recorder.set_plan(plan, recorder.record.provenance if admitted_here else plan.provenance)
    return plan


def accept_stored_lane(folder: RunFolder, recorder: Recorder) -> Lane:
    """As `accept_stored_plan`. It also vouches for the plans of suites that have yet to start."""
    stored, lane = folder.record, folder.record.lane
    assert lane
    if not is_intact_lane(folder):
        raise RefusedError(
            "The lane's record on the cluster does not match its digest. It was altered."
        )
    admitted_here = recorder.record.lane_digest == lane.full_digest
    _sign_only_if_admitted(recorder, admitted_here, lane.full_digest, stored.signature)
    recorder.set_lane(lane)
    return lane


def _sign_only_if_admitted(
    recorder: Recorder, admitted_here: bool, digest: str, signature: str | None
) -> None:
    """A signature needs this machine to have admitted the request, or this key to have vouched."""
    key = recorder.signing_key
    if key and not admitted_here and not key.has_vouched_for(digest, signature):
        recorder.leave_unsigned()
        recorder.notifier.notify(Notice(_NOT_ADMITTED, warning=True))
    elif signature and not key and not recorder.is_sealed:
        recorder.notifier.notify(Notice(_NO_KEY, warning=True))


def is_intact_lane(folder: RunFolder) -> bool:
    """Whether the record has its digest, and each suite its own key and a place after its needs."""
    lane = folder.record.lane
    if lane is None or lane.digest != folder.record.digest:
        return False
    earlier: set[str] = set()
    for key, suite in folder.suites.items():
        if suite.plan.run_key != key or not earlier.issuperset(suite.needs):
            return False
        earlier.add(suite.name)
    return len(earlier) == len(lane.suites) > 0
