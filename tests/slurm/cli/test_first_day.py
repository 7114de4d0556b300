"""A newcomer's mistake is named once, with the next step."""

import pytest

import slurmgate
from slurmgate.model.events import Notice


def warned(events):
    notices = [event.message for event in events if isinstance(event, Notice)]
    return [message for message in notices if "Only the commit" not in message]


def test_a_wrong_partition_is_told_once_in_slurms_words(site):
    events = []
    request = site.request("true", partition="compute1")
    result = slurmgate.run(site.cluster(), request, on_event=events.append)
    assert result.reason.count("Invalid partition name specified") == 1
    assert "slurmgate preflight" in result.reason
    assert warned(events) == []


def test_a_rejection_that_a_fallback_cures_is_a_warning(site):
    events = []
    request = site.request(
        ["echo hi"], preferred_partition="compute1", fallback_partition=["compute-0"]
    )
    result = slurmgate.run(site.cluster(), request, on_event=events.append)
    (warning,) = warned(events)
    assert "Invalid partition name specified" in warning
    assert result.outcome is slurmgate.Outcome.FAILED
    assert "cannot start echo hi: No such file or directory. No shell splits it" in site.log()


def test_a_mistyped_sha_is_not_blamed_on_review(site):
    with pytest.raises(slurmgate.RefusedError, match=r"is not in .*Check the SHA"):
        slurmgate.run(site.cluster(), site.request("true", source_sha="a" * 40))


def test_finalize_says_that_a_key_is_unknown(site):
    result = slurmgate.finalize(site.cluster(), "mistyped")
    assert "no run mistyped. `slurmgate list`" in result.reason


def test_no_slurm_is_told_once_and_leaves_no_doubt_about_a_job(site):
    bare = site.lab.bin_dir / "env"  # slurmgate asks it for the PATH to put behind bin_dir
    bare.write_text("#!/bin/sh\necho PATH=/nowhere\n")
    bare.chmod(0o755)
    events = []
    cluster = site.cluster(bin_dir="/nowhere")
    result = slurmgate.run(cluster, site.request("true"), on_event=events.append)
    assert result.outcome is slurmgate.Outcome.INFRASTRUCTURE
    assert "sbatch is not on the account's PATH" in result.reason
    assert warned(events) == []
    assert result.complete


def test_a_script_from_windows_runs_where_every_path_has_a_space(site):
    script = "\ufeff\r\n#!/usr/bin/env python3\r\nimport os\r\nprint(ascii(os.getcwd()))\r\n"
    site.configure('[suites.a]\nscript = "mon tést.py"', {"mon tést.py": script})
    checkout = site.repo.clone(site.folder / "mon dépôt").path
    request = site.request(controller_dir=checkout, output=site.folder / "mes résultats")
    result = slurmgate.run(site.cluster(remote_root=f"{site.root}/a b"), request)
    assert result.passed, result.reason
    assert f"{site.root}/a b/runs/" in site.log(result.output)


def test_a_closed_key_says_to_choose_another(site):
    slurmgate.finalize(site.cluster(), site.key, cancel_if_active=True, output=site.folder / "f")
    events = []
    slurmgate.run(site.cluster(), site.request("true"), on_event=events.append)
    (warning,) = warned(events)
    assert "choose another --run-key" in warning
