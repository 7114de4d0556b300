import contextlib
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmgate.model.units import (
    duration_text,
    parse_duration,
    parse_size,
    parse_slurm_time,
    parse_time_limit,
    parse_wait,
)

SIXTY = st.integers(0, 59)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("90s", 90),
        ("285m", 17100),
        (" 1H 30M ", 5400),
        ("1.5h", 5400),
        ("0", 0),
        (2.5, 2.5),
        (timedelta(days=1), 86400),
    ],
)
def test_durations(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize(
    "written", ["", "30", "-1s", "30m1h", "5ms", "400d", True, [], float("nan"), float("inf"), "0s"]
)
def test_a_wait_is_finite_and_has_a_unit(written):
    with pytest.raises(ValueError, match=r"unit|year|zero"):
        parse_wait(written)


@given(st.integers(1, 366 * 86400))
def test_a_printed_duration_can_be_typed_back(seconds):
    assert parse_duration(duration_text(seconds)) == seconds


@given(st.integers(1, 300), st.integers(1, 23), st.integers(1, 59), SIXTY)
def test_slurms_six_forms_of_time(d, h, m, s):
    forms = {
        f"{m}": timedelta(minutes=m),
        f"{h:02}:{m:02}:{s:02}": timedelta(hours=h, minutes=m, seconds=s),
        f"{d}-{h}": timedelta(days=d, hours=h),
        f"{d}-{h}:{m}": timedelta(days=d, hours=h, minutes=m),
        f"{d}-{h}:{m}:{s}": timedelta(days=d, hours=h, minutes=m, seconds=s),
    }
    for written, meant in forms.items():
        assert parse_time_limit(written) == parse_slurm_time(written) == meant.total_seconds()
    assert parse_slurm_time(f"{m}:{s}") == m * 60 + s


def test_a_time_limit_that_looks_like_hours_and_is_minutes_is_refused():
    with pytest.raises(ValueError, match="4h0m or 4m0s"):
        parse_time_limit("04:00")


@given(st.integers(0, 10**12), st.integers(1, 4), st.sampled_from(["", "B", "iB", "b"]))
def test_every_size_prefix_is_binary(count, power, suffix):
    assert parse_size(f"{count}{' KMGT'[power]}{suffix}") == count * 1024**power


def test_only_a_bare_size_takes_the_default_unit():
    assert [parse_size(size, 1024) for size in (2, "2", "2B", "1.5K")] == [2048, 2048, 2, 1536]


@pytest.mark.parametrize("parse", [parse_duration, parse_time_limit, parse_slurm_time, parse_size])
@given(value=st.text("0123456789:-. dhmsKGib\n²", max_size=12) | st.floats() | st.integers())
def test_any_value_gives_a_finite_amount_or_a_value_error(parse, value):
    with contextlib.suppress(ValueError):
        assert 0 <= parse(value) < float("inf")
