"""The keys of a lane's suites. They hold a dot, which no run key that a user types can."""

import re

MAX_SUITES = 64
SUITE_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"


def suite_key(lane_key: str, suite: str) -> str:
    return f"{lane_key}.{suite}"


def lane_of(key: str) -> str | None:
    """Return the key of the lane that a suite's key belongs to, or None for any other key."""
    lane_key, _, suite = key.partition(".")
    return lane_key if re.fullmatch(SUITE_NAME, suite) else None
