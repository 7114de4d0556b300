import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.config.directives import from_script, from_words
from slurmgate.model.errors import InputError

OURS = {"job-name", "output", "error", "requeue", "array", "wrap", "export", "chdir"}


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


def test_our_own_options_are_overridden_by_name():
    read = from_words(["-Jmine", "--out", "log", "--requeue", "--export=all"], "x")
    assert read.options == ()
    assert read.overridden == ("--job-name", "--output", "--requeue", "--export")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-a 1-3", "--array is refused"),
        ("--arr=1", "--array is refused"),
        ("hetjob", "hetjob is refused"),
        ("--export=NONE", "break srun"),
        ("-vW", "--wait is refused"),
        ("-d afterok:5,singleton", "concurrency group"),
        ("--signal=B:TERM@60", "only USR1 and USR2"),
        ("--signal=RB:15", "only USR1 and USR2"),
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
