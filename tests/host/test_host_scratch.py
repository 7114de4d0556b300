"""`scratch` on a host, where a keeper stands in for the scheduler."""

import os

import pytest

from tests.support.outcomes import evidence


@pytest.mark.extended
def test_a_run_and_a_cancelled_one_bring_back_their_files_and_leave_none(host, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    host.configure(f'[suites.unit]\ncommand = "pwd > out"\nartifacts = ["out"]\nscratch = "{disk}"')
    host.run(None)
    assert (host.output / "artifacts/out").read_text().startswith(f"{disk}/")

    output = tmp_path / "cancelled"
    script = "echo half > out; echo is-held | tr - ' '; sleep 600"
    command = host.start(script, "--suite=unit", key="second", output=output).wait_for("is held")
    command.process.terminate()
    command.wait()

    evidence(output, "cancelled")
    assert (output / "artifacts/out").read_text() == "half\n"
    assert not os.listdir(disk)
