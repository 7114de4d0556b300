"""Find the lines of a batch script that sbatch reads, and split them into words as it does.

sbatch is no shell: a backslash also escapes inside single quotes, `#` begins a comment even in the
middle of a word, and an empty word ends the line.
"""

from collections.abc import Iterator

_BLANKS = " \t\n\v\f\r"
_MOST_COMMANDS = 100  # sbatch looks for #PBS and #BSUB until it has passed this many other lines


def header_words(script: str) -> list[str]:
    """Return the words of the `#SBATCH` and `#SLURM` lines before the first command."""
    words: list[str] = []
    for number, line in enumerate(script.split("\n"), start=1):
        if line.lstrip(_BLANKS)[:1] not in ("", "#"):
            break
        for mark in filter(line.startswith, ("#SBATCH", "#SLURM")):
            words += _split(line.removeprefix(mark), number)
    return words


def marked_words(script: str, mark: str) -> list[str] | None:
    """Return the words of the `#PBS` or `#BSUB` lines, or None if there is no such line."""
    lines, commands = [], 0
    for number, line in enumerate(script.split("\n"), start=1):
        commands += not line.startswith("#")
        if commands > _MOST_COMMANDS:
            break
        if line.startswith(mark):
            lines.append(_split(line.removeprefix(mark), number))
    return [word for words in lines for word in words] if lines else None


def _split(line: str, number: int) -> Iterator[str]:
    word: list[str] = []
    quote, escaped, begun = "", False, False
    for character in line:
        if character in _BLANKS and not quote and not (escaped and character == " "):
            if begun and not word:
                return
            if word:
                yield "".join(word)
            word, escaped, begun = [], False, False
            continue
        begun = True
        if escaped:
            word.append(character)
            escaped = False
        elif character == "\\":
            escaped = True
        elif character == quote or (not quote and character in "'\""):
            quote = "" if quote else character
        elif character == "#" and not quote:
            break
        else:
            word.append(character)
    if quote:
        raise ValueError(f"line {number} opens a quote with {quote} and does not close it")
    if word:
        yield "".join(word)
