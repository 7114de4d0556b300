"""Settings, JSON and text."""

import codecs
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.model import codec
from slurmgate.model.errors import InputError
from slurmgate.model.observations import ExitRecord
from slurmgate.model.plan import Gpus, Plan, Resources
from slurmgate.model.settings import Layer, Settings, boolean, checked, flag, integer, items, text
from slurmgate.model.text import decode, printable, suggestion
from tests.support.plans import plan


def layers(*values):
    return Settings([Layer(SimpleNamespace(max_files=value), flag) for value in values])


def test_the_first_layer_with_a_value_wins_even_with_zero():
    assert layers(None, 0, 5).get("max_files", integer(0, 9), 7) == 0
    assert layers(None).get("max_files", integer(0, 9), 7) == 7


def test_a_bad_value_is_named_even_under_a_good_one():
    with pytest.raises(InputError, match="--max-files is 'x': it must be a whole number"):
        layers(1, "x").get("max_files", integer(0, 9), 7)


@pytest.mark.parametrize(
    ("parse", "value"),
    [
        (integer(0, 9), True),
        (integer(0, 9), 1.0),
        (boolean, "false"),
        (text, " "),
        (text, "a\0"),
        (items(text), ["a"] * 257),
    ],
)
def test_near_misses_are_not_coerced(parse, value):
    with pytest.raises(InputError, match=r"--name is .*it must be"):
        checked("name", value, parse)


def test_a_plan_survives_json():
    made = plan(resources=Resources(gpus=Gpus(2, "h100")), lease=None, shards=3)
    assert codec.loads(codec.dumps(made), Plan) == made


def test_the_digest_names_what_is_asked_and_not_how_long_a_controller_stays():
    assert plan().digest == plan(lease=None, controller_timeout=5.0).digest != plan(shards=2).digest


@pytest.mark.parametrize(
    "rest", ['"code": "0"', '"code": false', '"code": 0.0', '"confirmed": 1', '"ended_at": NaN']
)
def test_json_of_the_wrong_type_is_refused(rest):
    with pytest.raises(ValueError, match="expected"):
        codec.loads(f'{{"cause": "exited", {rest}}}', ExitRecord)


def test_json_without_end_is_refused():
    with pytest.raises(ValueError, match="nested"):
        codec.loads("[" * 200_000, ExitRecord)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(encoding, end):
    assert decode(f"é{end}b{end}".encode(encoding), "f", 100) == "é\nb\n"


def test_unreadable_text_is_refused_with_the_cause():
    with pytest.raises(InputError, match=r"not UTF-8 \(line 2\)"):
        decode(b"a\n\xe9\n", "f", 100)
    with pytest.raises(InputError, match="larger than 1 KiB"):
        decode(codecs.BOM_UTF8 + b"a" * 1024, "f", 1024)


@given(st.text(st.characters() | st.sampled_from("\x1b\x9b\n\u2028\u202e\udc80")))
def test_printable_text_is_one_inert_line(anything):
    shown = printable(anything)
    assert len(shown.encode().decode().splitlines()) <= 1
    assert not set(shown) & set("\x1b\x9b\u202e")


def test_a_suggestion_is_the_nearest_word_or_all_of_them():
    assert suggestion("Time-Limit", ["time_limit", "gpus"]) == "Did you mean 'time_limit'?"
    assert suggestion("zzz", ["b", "a"]) == "Choose from: a, b."
