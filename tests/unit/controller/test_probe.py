"""What `preflight --submit` makes of its job's output, and where it is refused."""

import pytest

import slurmgate
from slurmgate.config import prepare
from slurmgate.controller import probe, probe_findings
from slurmgate.model.clusters import KINDS


def asked(**fields):
    return prepare.needs(None, slurmgate.Slurm(), slurmgate.Request(**fields))


def test_facts_are_found_among_a_sites_greetings_and_stay_text():
    log = "Welcome\nslurmgate-probe node=n\x1b[2J1\nmodule=x\nslurmgate-probe ready=\nslurmgate-p"
    facts = probe_findings.read(log)
    assert facts.keys() == {"node", "ready"}
    assert "\x1b" not in facts["node"]


@pytest.mark.parametrize(
    ("facts", "ok"),
    [
        ({"devices": "0,1"}, True),
        ({"devices": "0"}, False),
        ({"devices": "NoDevFiles"}, False),
        ({"nvidia-smi": "GPU 0: H100; GPU 1: H100"}, True),
        ({"devices": "1", "nvidia-smi": "GPU 0: H100; GPU 1: H100"}, False),
        ({"nvidia-smi": "No devices were found"}, False),
        ({}, False),
    ],
)
def test_the_job_must_see_the_gpus_that_were_asked_for(facts, ok):
    assert probe_findings.node_checks(facts, asked(gpus=2))[-1].ok == ok


@pytest.mark.parametrize(
    ("found", "setup", "ok"),
    [
        (True, "module load cuda", True),
        (False, "set -x\nmodule load cuda", False),
        (False, ". /opt/lmod/init/bash\nmodule load cuda", True),
        (False, "echo no module here", True),
    ],
)
def test_module_is_missed_only_by_a_setup_that_needs_it(found, setup, ok):
    assert probe_findings._module(found, setup).ok == ok


@pytest.mark.parametrize(("delay", "ok"), [(0.1, True), (21, False), (None, False)])
def test_a_shared_folder_that_is_slower_than_a_run_waits(delay, ok):
    assert probe_findings.shared_folder(delay, 20).ok == ok


def test_a_late_fallback_is_tried_within_the_short_queue_timeout():
    plan = probe.plan_for(asked(fallback_partition=["b", "c"], fallback_after="1h", shards=9), 120)
    assert (plan.resources.fallback_after, plan.shards, plan.retries) == (40, 1, 0)


@pytest.mark.parametrize("name", ["runpod", "kubernetes", "xpk"])
def test_a_back_end_that_acquires_machines_refuses(name):
    with pytest.raises(slurmgate.InputError, match=f"The {name} back end cannot honour --submit"):
        slurmgate.preflight(KINDS[name](), submit=True)


def test_submit_is_true_or_false():
    with pytest.raises(slurmgate.InputError, match="submit"):
        slurmgate.preflight(slurmgate.Slurm(), submit="false")
