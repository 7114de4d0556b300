"""Bash completes the names of commands and suites."""

import os
import subprocess

from tests.support.command import SLURMGATE


def test_completion(tmp_path):
    (tmp_path / "slurmgate.toml").write_text('[suites.unit]\n[suites."u$(x)"]\n[suites.gpu]\n')
    script = """
        eval "$(_SLURMGATE_COMPLETE=bash_source slurmgate)"
        try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _slurmgate_completion slurmgate; }
        try slurmgate fin; try slurmgate run --suite u; echo "${COMPREPLY[@]}"
    """
    program = tmp_path / "slurmgate"
    program.write_text(f"#!/bin/sh\nexec {' '.join(SLURMGATE)}\n")
    program.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert (
        subprocess.check_output(["bash", "-c", script], cwd=tmp_path, env=env) == b"finalize unit\n"
    )
