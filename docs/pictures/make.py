"""Draws the manual's pictures from a real run of the demo's lane. Start it by scripts/pictures."""

import fcntl
import io
import os
import pty
import re
import shlex
import struct
import subprocess
import sys
import termios
from pathlib import Path

from rich.console import Console
from rich.markdown import Markdown
from rich.text import Text

from slurmgate.cli.demonstration import LANE, Sample, open_sample

HERE = Path(__file__).parent
COLUMNS = 104
# How report/terminal.py draws its live lines, and how it erases them.
LIVE = re.compile(r"(?:\x1bD)+(?:\x1bM)+\x1b7\r*\n(.*?)\x1b8", re.DOTALL)
ERASE = re.compile(r"\x1b7\r\x1b\[B\x1b\[J\x1b8|\x1b\[[JK]|\r")


def record(sample: Sample, arguments: list[str]) -> str:
    """Return all that the command writes to a terminal."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, COLUMNS, 0, 0))
    variables = {**sample.environment, "TERM": "xterm"}
    for name in ("NO_COLOR", "CI"):
        variables.pop(name, None)
    argv = [sys.executable, "-P", "-m", "slurmgate", *arguments]
    written = b""
    with subprocess.Popen(argv, cwd=sample.repository, env=variables, stdout=theirs, stderr=theirs):
        os.close(theirs)
        try:
            while data := os.read(ours, 1 << 16):
                written += data
        except OSError:  # how a terminal says that its other end is closed
            pass
    return written.decode().replace(f"{sample.repository}/", "")


def screen(written: str, live: str = "") -> Text:
    return Text.from_ansi(ERASE.sub("", LIVE.sub("", written) + live))


def save(name: str, title: str, content: Text | Markdown) -> None:
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(content)
    picture = console.export_svg(title=title, unique_id=name)
    picture = re.sub(r"@font-face \{.*?\}\s*", "", picture, flags=re.DOTALL)  # it fetches no font
    (HERE / f"{name}.svg").write_text(picture)


def main() -> None:
    with open_sample() as sample:
        arguments = [*LANE, *sample.gpus, "--output", "evidence"]
        written = record(sample, arguments)
        summary = (sample.repository / "evidence/summary.md").read_text()
    command = f"slurmgate {shlex.join(arguments)}"
    busiest = [each for each in LIVE.finditer(written) if each[1].count("Running") == 2][-1]
    save("live", command, screen(written[: busiest.start()], busiest[1]))
    save("verdict", command, screen(written))
    save("summary", "evidence/summary.md", Markdown(summary))


if __name__ == "__main__":
    main()
