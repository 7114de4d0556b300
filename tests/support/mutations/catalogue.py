"""For each promise of SECURITY.md, a way to break it and the test that must notice."""

from pathlib import Path

from attrs import frozen

TOP = Path(__file__).parents[3]


@frozen(kw_only=True)
class Mutation:
    promise: str
    what: str
    file: str
    sound: str  # must be in the file exactly once
    broken: str
    test: str
    sign: str  # in the test's failure, which shows that it failed for this reason


MUTATIONS = (
    Mutation(
        promise="Inert",
        what="git obeys the candidate's own config",
        file="slurmgate/source/git.py",
        sound='"GIT_DIR": str(EMPTY / algorithm),',
        broken='"GIT_DIR": str(objects.parent), "GIT_ALLOW_PROTOCOL": "file",'
        '"GIT_REPLACE_REF_BASE": "refs/none/",',
        test="tests/unit/source/test_inert.py::test_a_promisor_remote_is_not_asked_for_a_missing_object",
        sign="canary",
    ),
    Mutation(
        promise="Exact",
        what="the gate admits a commit that is on no allowed branch",
        file="slurmgate/source/gate.py",
        sound="tip, sha)) is Ancestry.PROVED:",
        broken="tip, sha)) is not Ancestry.UNKNOWN:",
        test="tests/unit/source/test_gate.py::test_branch_admission",
        sign="'main' == 'side'",
    ),
    Mutation(
        promise="Pinned",
        what="any host key is accepted",
        file="slurmgate/ssh/handshake.py",
        sound="return self.presented in self._pins.keys",
        broken="return True",
        test="tests/slurm/ssh/test_connection.py::test_a_wrong_pin_shows_the_presented_key",
        sign="DID NOT RAISE",
    ),
    Mutation(
        promise="Once",
        what="a job that lost the claim starts anyway",
        file="slurmgate/agent/job/attempt.py",
        sound='return "the claim is held by " + claim',
        broken="return None",
        test="tests/simulation/test_promises.py::test_a_late_job_does_not_start_the_workload_again",
        sign="Once: ",
    ),
    Mutation(
        promise="Own",
        what="a job of another remote root counts as ours",
        file="slurmgate/backends/slurm/ownership.py",
        sound=" or folder != layout.run(self.root, key):",
        broken=":",
        test="tests/simulation/test_promises.py::test_a_cancel_spares_every_neighbour",
        sign="Own: ",
    ),
    Mutation(
        promise="Gone",
        what="a lease never lapses",
        file="slurmgate/agent/job/attempt.py",
        sound="lease = self.spec.lease",
        broken="lease = None",
        test="tests/simulation/test_promises.py::test_the_promises_hold_on_random_schedules",
        sign="Gone: a workload outlived its lease",
    ),
    Mutation(
        promise="Honest",
        what="exit 0 passes whatever the scheduler says",
        file="slurmgate/controller/verdict.py",
        sound="self.code == 0 and (self.stage is Stage.COMPLETED or forgotten_after_exit)",
        broken="self.code == 0",
        test="tests/simulation/test_promises.py"
        "::test_exit_0_does_not_pass_when_the_scheduler_disagrees",
        sign="Honest: ",
    ),
    Mutation(
        promise="Data",
        what="a log's workflow commands reach the CI",
        file="slurmgate/report/sanitize.py",
        sound="if needed in text:",
        broken="if False:",
        test="tests/unit/report/test_inert.py::test_no_marker_survives_however_the_text_is_cut",
        sign="obeyed(",
    ),
    Mutation(
        promise="Secret",
        what="the log is not masked",
        file="slurmgate/agent/job/supervisor.py",
        sound="self._log.mask(self._secrets.values())",
        broken="pass",
        test="tests/unit/agent/test_supervisor.py::test_secrets_are_masked_in_the_log_and_in_reports",
        sign='assert b"pass<',
    ),
    Mutation(
        promise="Confined",
        what="the sandbox gets the account's real home folder",
        file="slurmgate/agent/job/confinement.py",
        sound='["--bind", own + "/home", self._home]',
        broken='["--bind", self._home, self._home]',
        test="tests/slurm/suites/test_confinement.py::test_what_the_promise_rules_out",
        sign="Confined: read the home folder",
    ),
)
