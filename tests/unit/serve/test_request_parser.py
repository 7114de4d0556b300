"""The parser of `serve`: what is not on its lists is refused, whatever the text."""

import random
import re

import click
import pytest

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
        *(f"run --pull-request {number}" for number in ("0", "-1", "\u0661", "1" * 10)),
        *("run true", "run --run", "run --suite", "run --suite --json", "run --detach=no"),
        *("run --run-key a --run-key b", "run; id", "run\0", "run --wire=2", "status"),
        "preflight --suite a --suite b",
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


_GOOD = {
    "--run-key": "k-1",
    "--suite": "unit.gpu",
    "--source-sha": "a" * 40,
    "--pull-request": "7",
    "--wait": "1h30.5s",
    "--wire": "1",
    "--seen": "0123456789ab:5,ba9876543210:7",
    "--received": "9",
}


def near_misses(count):
    """Requests that are right, with up to three edits by a hostile character or a foreign word."""
    rng = random.Random(1)
    edits = [*"/;&|<>$`'\"\\*~=-.,: \t\n\0\x1b\x85\udc80\u0661", "", "", *sorted(EVERY_FLAG)]
    for _ in range(count):
        text = verb = rng.choice(sorted(VERBS))
        for flag in (*REQUESTS[verb], *OF_THE_ANSWER):
            if flag == "--run-key" or rng.random() < 0.3:
                text += f" {flag}" + (rng.choice(" =") + _GOOD[flag] if flag in VALUES else "")
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(text) + 1)
            edit = rng.choice(
                [*rng.choices(edits[:28], k=3), rng.choice(edits), chr(rng.randrange(3000))]
            )
            text = text[:at] + edit + text[at + rng.randrange(3) :]
        yield text


def test_any_text_is_refused_or_gives_only_plain_names():
    accepted = 0
    for text in near_misses(20_000):
        try:
            verb, flags = parse(text)
        except InputError as error:
            assert len(str(error)) < 900 and not re.search("[\0-\x1f\ud800-\udfff]", str(error))
            continue
        accepted += 1
        assert verb in VERBS and set(flags) <= FLAGS | set(OF_THE_ANSWER), text
        values = [value for each in flags.values() for value in each if value]
        assert all(re.fullmatch(r"\w[\w.,:-]*", value, re.ASCII) for value in values), text
        words = [flag + f"={value}" * bool(value) for flag in flags for value in flags[flag]]
        assert parse(" ".join([verb, *words])) == (verb, flags), text
    assert 4000 < accepted < 16_000
