"""The parser of `serve`: what is not on its lists is refused, whatever the text."""

import re

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmgate.cli import commands
from slurmgate.model.errors import InputError
from slurmgate.serve.command import OF_THE_ANSWER, REQUESTS, VALUES, parse

# Written out again, so that a longer list in the source fails here.
VERBS = {"run", "resume", "status", "logs", "finalize", "evidence", "preflight"}
FLAGS = {"--run-key", "--suite", "--source-sha", "--pull-request", "--detach", "--wait"}
FLAGS |= {"--follow", "--cancel-if-active", "--json"}
EVERY_FLAG = {
    flag
    for command in commands.commands.values()
    for param in command.params
    if isinstance(param, click.Option)
    for flag in (*param.opts, *param.secondary_opts)
} | {"--help", "-h", "--version", "--"}


def test_the_lists_are_those_of_the_manual():
    assert set(REQUESTS) == VERBS
    assert set().union(*REQUESTS.values()) == FLAGS
    assert OF_THE_ANSWER == ("--wire", "--seen", "--received")


@pytest.mark.parametrize("prefix", ["", "slurmgate "])
def test_every_other_command_is_refused(prefix):
    others = [*commands.commands.keys() - VERBS, "", "sh -c id", "scp -t .", "internal-sftp"]
    assert {"gc", "list", "serve", "init", "cancel"} < set(others)
    for command in others:
        with pytest.raises(InputError, match="gives no shell"):
            parse(f"{prefix}{command} --run-key k")


@pytest.mark.parametrize("verb", sorted(VERBS))
def test_every_other_flag_is_refused(verb):
    start = verb if verb == "preflight" else f"{verb} --run-key k"
    assert parse(start)[0] == verb
    assert {"--env", "--allow-unreviewed", "--approved-by", "--remote-root"} < EVERY_FLAG
    for flag in EVERY_FLAG - set(REQUESTS[verb]):
        for form in (flag, f"{flag} 1", f"{flag}=1"):
            with pytest.raises(InputError, match="takes only"):
                parse(f"{start} {form}")


@pytest.mark.parametrize(
    "text",
    [
        *(f"run --run-key {key}" for key in ("../x", "a.b", "-a", "'a'", "$HOME", "k" * 97, "é")),
        *(f"run --source-sha {sha}" for sha in ("HEAD", "main", "a" * 39, "A" * 40)),
        *(f"run --pull-request {number}" for number in ("0", "-1", "١", "1" * 10)),
        *("run true", "run --run", "run --suite", "run --suite --json", "run --detach=no"),
        *("run --run-key a --run-key b", "run; id", "run\0", "run --wire=2", "status"),
        "run" + " " * 9000,
    ],
    ids=lambda text: repr(text[:30]),
)
def test_a_bad_request_is_refused(text):
    with pytest.raises(InputError):
        parse(text)


def test_blanks_line_ends_and_both_forms_of_a_flag_mean_the_same():
    expected = ("resume", {"--run-key": ["k"], "--wait": ["1h30m"], "--json": [""]})
    assert parse("resume --run-key=k --wait=1h30m --json") == expected
    assert parse(" slurmgate  resume\t--run-key k --wait 1h30m --json \r\n") == expected


_PAIRS = st.one_of(
    st.from_regex(f"{flag}[= ]({pattern})", fullmatch=True) for flag, pattern in VALUES.items()
)
_PIECES = st.one_of(_PAIRS, _PAIRS, st.sampled_from(sorted(EVERY_FLAG | VERBS)), st.text())
_NEAR_MISSES = st.builds(
    lambda verb, pieces, at, extra: (
        (text := " ".join([verb, *pieces]))[: at % (len(text) + 1)]
        + extra
        + text[at % (len(text) + 1) :]
    ),
    st.sampled_from(sorted(VERBS)),
    st.lists(_PIECES, max_size=3),
    st.integers(0, 300),
    st.sampled_from(["", "", "", *"/;$`'\"\\\n\0=-. \udc80"]),
)


@settings(max_examples=500)
@given(st.one_of(_NEAR_MISSES, _NEAR_MISSES, st.text()))
def test_any_text_is_refused_or_gives_only_plain_names(text):
    try:
        verb, flags = parse(text)
    except InputError as error:
        assert len(str(error)) < 600 and not re.search("[\0-\x1f\ud800-\udfff]", str(error))
        return
    assert verb in VERBS and set(flags) <= FLAGS | set(OF_THE_ANSWER)
    values = [value for each in flags.values() for value in each if value]
    assert all(re.fullmatch(r"\w[\w.,:-]*", value, re.ASCII) for value in values)
    words = [flag + f"={value}" * bool(value) for flag in flags for value in flags[flag]]
    assert parse(" ".join([verb, *words])) == (verb, flags)
