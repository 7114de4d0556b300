"""The run that the first release stored in tests/fixtures/format-1."""

from pathlib import Path

SAMPLE = Path(__file__).parents[1] / "fixtures" / "format-1"
PUBLIC_KEY = (SAMPLE / "signing-key.pub").read_bytes()
KEY = "sample-1"
