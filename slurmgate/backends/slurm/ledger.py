"""The record of an attempt's sbatch calls. Each is noted in its folder before and after the call.

The next controller reads here what was tried, from any machine.
"""

from attrs import frozen

from slurmgate.model.observations import Snapshot
from slurmgate.workspace.folders import number

ACCEPTED, REJECTED, UNCLEAR = "accepted", "rejected", "unclear"


@frozen
class Submission:
    number: int
    placement: int  # an index into the plan's placements
    age: float
    answer: str | None = None  # None while the call is under way, or if its controller died
    detail: str = ""  # the job id, or Slurm's words
    avoided: bool = False  # whether it excluded the nodes that failed before

    @property
    def job_id(self) -> str | None:
        """The id that sbatch printed. It is only a hint, since a site's wrapper may print any."""
        return self.detail if self.answer == ACCEPTED and self.detail.isdecimal() else None


def intent_note(submission: int) -> str:
    return f"intent-{submission}"


def answer_note(submission: int) -> str:
    return f"answer-{submission}"


def intent(placement: int, now: float, avoided: bool, token: str) -> str:
    return f"{placement} {now} {int(avoided)} {token}"


def has_sent(snapshot: Snapshot, *, under_way: bool) -> bool:
    """Whether a call may have made a job. `under_way` counts those with no answer yet."""
    harmless = (REJECTED,) if under_way else (REJECTED, None)
    return bool(snapshot.winner) or any(made.answer not in harmless for made in read(snapshot))


def read(snapshot: Snapshot) -> list[Submission]:
    submissions: list[Submission] = []
    while note := snapshot.notes.get(intent_note(len(submissions))):
        placement, made, avoided, *_ = [*note.split(), "", "", ""]
        answer, _, detail = snapshot.notes.get(answer_note(len(submissions)), "").partition(" ")
        age = snapshot.now - number(made, 0)
        index = int(number(placement, 0))
        submissions.append(
            Submission(len(submissions), index, age, answer or None, detail, avoided == "1")
        )
    return submissions
