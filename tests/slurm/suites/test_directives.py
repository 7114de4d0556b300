"""A script's directives mean to slurmgate what they mean to the real sbatch."""

import random
import re

import pytest

from slurmgate.config import directives
from slurmgate.model.errors import InputError
from tests.support.labs import eventually
from tests.support.site_faults import admin, run, running

VALUES = {
    "nodes": ["1", "2", "1-2"],
    "ntasks": ["2", "4"],
    "cpus-per-task": ["1", "2"],
    "time": ["5", "1:30", "0-2"],
    "partition": ["compute-0", "compute-1"],
    "gres": ["gpu:1", "gpu:a100:2"],
    "mem": ["100M", "1G"],
    "mail-user": ["a", "'a b'", '"a#b"', "a#b", r"a\#b", r"'it\'s'", r'"a\\b"', "a'b c'd", "é$x"],
    "wckey": ["k", '""', '"a\'b"', "'open", "-N2", r"a\b"],
}
LETTERS = {"nodes": "N", "ntasks": "n", "cpus-per-task": "c", "time": "t", "partition": "p"}
SWITCHES = ["-O", "-Os", "-k", "--exclusive", "--exclusive=user", "--nice=3", "--contig"]
RARE = ["--ignore-pbs", "stray", "# -N2", "''", "--nice 3", "--no-such-option"]
MARKS = [*["#SBATCH "] * 8, "#SBATCH", "#SBATCH\t", "#SLURM ", " #SBATCH ", "##SBATCH ", "#sbatch "]
OTHER_LINES = [
    *["", "  ", "# a comment", "\t# indented", "true", "true\n" * 99, "\n" * 101],
    *["#PBS -l nodes=2", "#PBS -l nodes=2:ppn=2,walltime=00:10:00", "#PBS -l mem=1gb,file=1mb"],
    *["#PBS -l select=2:ncpus=4:mpiprocs=2:mem=200mb", "#PBS-q compute-1", "#PBS -j oe -V"],
    *["#PBS -m abe -M 'x y'", "#PBS -A ci -p 4", "#PBS -v A=1", "#PBS -l ngpus=1"],
    *["#BSUB -n 1,2 -W 7", "#BSUB -q compute-0 -x", "#BSUB -m 'n2 n3'", "#BSUB -R rusage"],
]


def option(draw):
    if draw.random() < 0.25:
        return draw.choice(SWITCHES if draw.random() < 0.7 else RARE)
    name = draw.choice(sorted(VALUES))
    spellings = [f"--{name}=", f"--{name} ", f"--{name}\n#SBATCH "]
    if name in LETTERS:
        spellings += [f"-{LETTERS[name]}", f"-{LETTERS[name]} "]
    if len(name) > 8:
        spellings.append(f"--{name[:-2]}=")
    return draw.choice(spellings) + draw.choice(VALUES[name])


def header(seed):
    draw = random.Random(seed)
    lines = [
        draw.choice(MARKS) + " ".join(option(draw) for _ in range(draw.randint(1, 2)))
        if draw.random() < 0.65
        else draw.choice(OTHER_LINES)
        for _ in range(draw.randint(1, 6))
    ]
    return "\n".join(["#!/bin/sh", *lines, "true\n"])


def as_sbatch_reads(lab, script, *words):
    """The options that sbatch says are set, or None if it cannot read them. Nothing is queued."""
    said = lab.run("sbatch", "-v", "--test-only", *words, input=script, check=False).stderr
    if "end of defined options" not in said:
        return None
    return dict(re.findall(r"(?m)^sbatch: ([a-z-]+) *: (.*)$", said.split("defined options")[1]))


@pytest.mark.parametrize(
    "seeds", [range(120), pytest.param(range(120, 1500), marks=pytest.mark.extended)]
)
def test_generated_headers_are_read_as_sbatch_reads_them(lab, seeds):
    agreed = 0
    for script in map(header, seeds):
        real = as_sbatch_reads(lab, script)
        try:
            read = directives.from_script(script, "job.sbatch")
        except InputError as error:
            assert real is None or "cannot honour this one: -l ngpus=1" in str(error), script
            continue
        words = [f"--{n}" if v is None else f"--{n}={v}" for n, v in read.options]
        assert as_sbatch_reads(lab, "#!/bin/sh\ntrue\n", *words) == real, script
        agreed += real is not None
    assert agreed > len(seeds) / 2


def configure(site, script, more=""):
    site.configure(f'[suites.team]\nscript = "job.sbatch"\n{more}', {"job.sbatch": script})


def test_unusual_directives_and_a_flag_reach_the_job(site):
    show = "scontrol --oneliner show job $SLURM_JOB_ID"
    configure(
        site, f"#!/bin/sh\n#SBATCH--gres=gpu:1\n#SLURM -c2 -p compute-0\n{show}\n#PBS -l nodes=2\n"
    )
    assert run(site, None, sbatch_arg=["--nice=7", "--begin now+1"]).passed, site.log()
    assert {"NumNodes=2", "CPUs/Task=2", "Nice=7"} <= set(site.log().split())
    assert re.search(r"TresPerNode=gres.gpu:1", site.log())


@pytest.mark.parametrize(
    ("export", "seen"),
    [
        ("ALL,A=1", "1 - session session suite"),
        ("NONE", "- profile - - suite"),
        ("NIL", "- - - - suite"),
        ("KEPT,A=2", "2 profile session - suite"),
    ],
)
def test_export_decides_what_the_workload_and_its_steps_inherit(site, export, seen):
    show = 'echo "saw ${A:--} ${PROFILE:--} ${KEPT:--} ${OTHER:--} $OWN $CUDA_VISIBLE_DEVICES"'
    script = f"#!/bin/bash\n#SBATCH --export={export} --gres=gpu:1\n{show}\nsrun bash -c '{show}'\n"
    configure(site, script, 'env = {OWN = "suite"}')
    files = {
        site.lab.home / ".bashrc": "export KEPT=session OTHER=session",  # read by ssh's command
        site.lab.home / ".bash_profile": "export PROFILE=profile",
    }
    try:
        for path, text in files.items():
            path.write_text(text)
        assert run(site, None).passed, site.log()
    finally:
        for path in files:
            path.unlink()
    assert site.log().splitlines() == [f"saw {seen} 0"] * 2


STEP = "trap 'echo saved; exit 0' TERM; echo up; while :; do sleep 0.1; done"


@pytest.mark.extended  # Slurm looks for jobs to warn every 30 s
@pytest.mark.parametrize(
    ("asked", "body", "shards"),
    [("B:TERM@600", STEP, 1), ("TERM@600", f'srun bash -c "{STEP}"', 2)],
    ids=["script", "steps"],
)
def test_slurms_warning_reaches_the_workload_and_is_no_pass(site, asked, body, shards):
    # The limit is cut only once the traps are set, so that the warning cannot come before them.
    configure(site, f"#!/bin/bash\n#SBATCH --signal={asked} --mem=50M\n{body}\n")
    with running(site, None, shards=shards) as future:
        folder = site.root / "runs" / site.key / "attempt-1"
        eventually(lambda: sum(b"up" in log.read_bytes() for log in folder.glob("log-*")) == shards)
        job = (folder / "claim").readlink()
        admin(site, "scontrol", "update", f"JobId={job}", "TimeLimit=5")
        result = future.result()
    assert result.outcome == "timed_out", result.reason
    assert "warned with signal TERM" in result.reason
    assert site.log().count("saved") == shards
