"""The single run in tests/fixtures/format-1, and the lane in tests/fixtures/lane-2."""

from pathlib import Path

SAMPLE = Path(__file__).parents[1] / "fixtures" / "format-1"
PUBLIC_KEY = (SAMPLE / "signing-key.pub").read_bytes()
KEY = "sample-1"

LANE_SAMPLE = SAMPLE.with_name("lane-2")
LANE_PUBLIC_KEY = (LANE_SAMPLE / "signing-key.pub").read_bytes()
LANE_KEY = "sample-lane"
