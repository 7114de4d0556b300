"""Translate a script's `#BSUB` or `#PBS` lines into sbatch options, as sbatch itself does.

Only what sbatch turns into one plain option is translated. The rest is refused by name, also where
sbatch would skip it: a job whose `ngpus=1` was skipped could pass with no GPU.
"""

import getopt
import re
from collections.abc import Iterator

from slurmgate.config.script_lines import marked_words

_MOST_WORDS = 1000
_BSUB = {"c": "chdir", "e": "error", "J": "job-name", "o": "output", "q": "partition", "W": "time"}
_PBS = {
    "a": "begin",
    "A": "account",
    "d": "chdir",
    "e": "error",
    "J": "array",
    "M": "mail-user",
    "N": "job-name",
    "o": "output",
    "p": "nice",
    "q": "partition",
    "t": "array",
    "w": "chdir",
}
_PBS_WITHOUT_EFFECT = "cCjkrSVz"  # about output files, restarts and the shell
_MAIL = {"b": "BEGIN", "e": "END", "a": "FAIL"}
_SIZE = r"(\d+[kmgtKMGT]?)[bB]?"


def translated(script: str, export: str | None) -> list[str]:
    """Return the options of the `#BSUB` lines or, if there are none, of the `#PBS` lines.

    `export` is the value of `--export` so far, which `#PBS -v` adds to.
    """
    for mark in ("#BSUB", "#PBS"):
        if (words := marked_words(script, mark)) is not None:
            try:
                return list(_bsub(words) if mark == "#BSUB" else _pbs(words, export))
            except (ValueError, getopt.GetoptError) as error:
                raise ValueError(
                    f"sbatch reads {mark} lines too, and slurmgate cannot honour this one: "
                    f"{str(error)[:120]}. Write it as an #SBATCH line, or add --ignore-pbs to "
                    f"leave all {mark} lines out"
                ) from None
    return []


def _options(words: list[str], letters: str) -> list[tuple[str, str]]:
    if len(words) > _MOST_WORDS:
        raise ValueError(f"over {_MOST_WORDS} words")
    options, rest = getopt.getopt(words, letters)
    if rest:
        raise ValueError(f"{rest[0]!r} is not an option")
    return [(flag[1], value) for flag, value in options]


def _bsub(words: list[str]) -> Iterator[str]:
    words = ["-c" if word == "-cwd" else word for word in words]
    for letter, value in _options(words, "c:e:J:m:M:n:o:q:W:x"):
        if letter in _BSUB:
            yield f"--{_BSUB[letter]}={value}"
        elif letter == "m":
            yield f"--nodelist={value.replace(' ', ',')}"
        elif letter == "n" and (tasks := re.fullmatch(r"(?:\d+,)?(\d+)", value)):
            yield f"--ntasks={tasks[1]}"
        elif letter == "x":
            yield "--exclusive"
        else:  # -M among them, whose unit depends on Slurm's version
            raise ValueError(f"-{letter} {value}")


def _pbs(words: list[str], export: str | None) -> Iterator[str]:
    for letter, value in _options(words, "a:A:c:C:d:e:hIj:J:k:l:m:M:N:o:p:q:r:S:t:u:v:VW:w:z"):
        if letter in _PBS:
            yield f"--{_PBS[letter]}={value}"
        elif letter == "l":
            yield from _resources(value)
        elif letter == "m" and re.fullmatch(r"[aben]+", value):
            kinds = ",".join(kind for key, kind in _MAIL.items() if key in value)
            yield f"--mail-type={'NONE' if 'n' in value else kinds}"
        elif letter == "v":
            export = f"{export},{value}" if export else value
            yield f"--export={export}"
        elif letter == "W" and value.startswith("depend="):
            yield f"--dependency={value.removeprefix('depend=')}"
        elif letter not in _PBS_WITHOUT_EFFECT:
            raise ValueError(f"-{letter} {value}".strip())


def _resources(wanted: str) -> Iterator[str]:
    chunk = rf"select=(\d+)(?::ncpus=(\d+))?(?::mpiprocs=([1-9]\d*))?(?::mem={_SIZE})?"
    if match := re.fullmatch(chunk, wanted):
        names = ("nodes", "mincpus", "ntasks-per-node", "mem")
        yield from (f"--{n}={v}" for n, v in zip(names, match.groups(), strict=True) if v)
        if match[2] and match[3] and int(match[2]) > int(match[3]):
            yield f"--cpus-per-task={int(match[2]) // int(match[3])}"
        return
    for item in wanted.split(","):
        if match := re.fullmatch(r"(?:walltime|p?cput)=(.+)", item):
            yield f"--time={match[1]}"
        elif match := re.fullmatch(rf"(mem|file)={_SIZE}", item):
            yield f"--{'mem' if match[1] == 'mem' else 'tmp'}={match[2]}"
        elif match := re.fullmatch(r"nodes=([1-9]\d*)(?::ppn=([1-9]\d*))?(?::gpus=(\d+))?", item):
            yield f"--nodes={match[1]}"
            if match[2]:
                yield f"--ntasks={int(match[1]) * int(match[2])}"
            if match[3]:
                yield f"--gpus-per-node={match[3]}"
        else:
            raise ValueError(f"-l {item}")
