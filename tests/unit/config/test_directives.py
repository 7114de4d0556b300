import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.config.directives import from_script, from_words
from slurmgate.model.errors import InputError

OURS = {"job-name", "output", "error", "requeue", "array", "wrap", "chdir"}


@given(st.from_regex(r"[a-z0-9][a-z0-9,_-]{0,8}", fullmatch=True))
def test_every_spelling_of_an_option_means_the_same(name):
    for written in (f"-p{name}", f"-p {name}", f"--part={name}", f"--partition {name}"):
        for read in (from_words([written], "x"), from_script(f"#SBATCH\t{written} # why", "x")):
            assert read.options == (("partition", name),)


def test_directives_end_at_the_first_command():
    script = "#!/bin/bash\n\n##SBATCH -N9\n#SBATCH -C 'a b' -OsN2\ntrue\n#SBATCH -N3\n"
    assert from_script(script, "x").options == (
        ("constraint", "a b"),
        ("overcommit", None),
        ("oversubscribe", None),
        ("nodes", "2"),
    )


@pytest.mark.parametrize(
    ("script", "options"),
    [
        ("#SBATCH--gres=gpu:1\n#SLURM -N2", {"gres": "gpu:1", "nodes": "2"}),
        ("#SBATCH --wckey=a#b -N2", {"wckey": "a"}),
        (r"#SBATCH --wckey='it\'s #1' -C a\ b", {"wckey": "it's #1", "constraint": "a b"}),
        ("#SBATCH -N2 '' -n4\n #SBATCH -c2", {"nodes": "2"}),
        ("#SBATCH -koff", {"no-kill": "off"}),
        ("#SBATCH --mem-update 10 --x11 -O", {"mem-update": "10", "x11": None, "overcommit": None}),
        ("true\n#PBS -l nodes=2:ppn=3:gpus=1", {"nodes": "2", "ntasks": "6", "gpus-per-node": "1"}),
        ("#PBS -l nodes=2\n#SBATCH -N3", {"nodes": "2"}),
        ("#PBS -l nodes=2\n#BSUB -n 4 -cwd /a", {"ntasks": "4"}),
        ("#PBS -l nodes=2\n#SBATCH --ignore-pbs", {"ignore-pbs": None}),
        ("true\n" * 101 + "#PBS -l nodes=2", {}),
        ("#SBATCH --export=ALL\n#PBS -v A=1", {"export": "ALL,A=1"}),
    ],
)
def test_the_lines_and_words_that_sbatch_reads(script, options):
    assert dict(from_script(script, "x").options) == options


@pytest.mark.parametrize(
    ("value", "assigned", "inherited"),
    [
        ("all", {}, None),
        ("none", {}, "NONE"),
        ("NIL", {}, "NIL"),
        ("ALL,A=1,B=x=y,C=", {"A": "1", "B": "x=y", "C": ""}, None),
        ("A,B=2", {"B": "2"}, "NONE,A"),
        ("'A=1,2',B='3,4',ALL", {"A": "1,2", "B": "'3,4'"}, None),
    ],
)
def test_export(value, assigned, inherited):
    export = from_words([f"--export={value}"], "x").export
    assert (export.assigned, export.inherited) == (assigned, inherited)


def test_our_own_options_are_overridden_by_name():
    read = from_words(["-Jmine", "--out", "log", "--requeue"], "x")
    assert read.options == ()
    assert read.overridden == ("--job-name", "--output", "--requeue")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-a 1-3", "--array is refused"),
        ("--arr=1", "--array is refused"),
        ("hetjob", "hetjob is refused"),
        ("HetJob", "hetjob is refused"),
        ("--plugin-switch hetjob", "hetjob is refused"),
        ("--array=0-3", "`shards = 4` in the suite.*from 0 to 3"),
        ("-a 1-9:2,20%2", "`shards = 6` and `max_parallel = 2`"),
        ("--array=$N", "set shards"),
        ("--export=A-B=1", "--export cannot be read: 'A-B'"),
        ("--export=", "--export cannot be read"),
        ("--export-file=/a", "--export-file is refused"),
        ("\n#PBS -l select=1:ncpus=4:ngpus=1", "#PBS.*ngpus=1.*--ignore-pbs"),
        ("\n#PBS -t 0-3", "`shards = 4`"),
        ("\n#PBS -h", "#PBS.*-h"),
        ("\ntrue\n#BSUB -gpu num=1", "#BSUB.*-g"),
        ("-vW", "--wait is refused"),
        ("-d afterok:5,singleton", "concurrency group"),
        ("--signal=B:SOON@60", "--signal cannot be read"),
        ("--signal=RB:15@70000", "--signal cannot be read"),
        ("-F nodes.txt", "full path"),
        ("--external", "no job would run"),
        ("--ti=5", "in full"),
        ("--mem", "needs a value"),
        ("-Z", "no option -Z"),
        ("-C 'a", "line 1"),
    ],
)
def test_refusals(line, words):
    with pytest.raises(InputError, match=f"ci.sbatch.*{words}"):
        from_script(f"#SBATCH {line}", "ci.sbatch")


@pytest.mark.parametrize(
    "word",
    ["--signal=B:SIGUSR1@90", "--signal=B:12", "--signal=TERM", "-dafterok:5", "--nodefile=/a"],
)
def test_other_values_of_those_options_are_passed_on(word):
    assert len(from_words([word], "x").options) == 1


def test_one_string_may_hold_any_number_of_options():
    assert len(from_words([" ".join(["-O"] * 3000)], "x").options) == 3000


PIECES = ["-", "--", "=", " ", "J", "o", "O", "x", "1", "job", "mem", "exp", "--wr", "--req", "\n"]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), max_size=3))
def test_no_words_let_one_of_our_options_through(words):
    try:
        read = from_words(words, "x")
    except InputError:
        return
    assert not OURS & {name for name, _ in read.options}
