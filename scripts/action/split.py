"""Prints the words of the action's `arguments` input, each ended by a NUL."""

import os
import shlex
import sys

MAX_CHARACTERS = 64 * 1024


def words(text: str) -> list[str]:
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"it has over {MAX_CHARACTERS} characters. Move them to slurmgate.toml.")
    # A backslash at the end of a line continues it, as in a shell.
    joined = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\\\n", "")
    try:
        found = shlex.split(joined)
    except ValueError:
        raise ValueError("it ends inside a quote or after a backslash. Close it.") from None
    if "--detach" in found[: found.index("--") if "--" in found else None]:
        raise ValueError("leave --detach out. To leave a run going, use `mode: submit`.")
    return found


if __name__ == "__main__":
    try:
        for word in words(os.environ.get("ACTION_ARGUMENTS", "")):
            sys.stdout.buffer.write(os.fsencode(word) + b"\0")
    except ValueError as error:
        print(f"slurmgate: error: Cannot use the input `arguments`: {error}", file=sys.stderr)
        sys.exit(2)
