"""The setting `scratch`, as far as it can be checked before a node expands it."""

from slurmgate.agent.jobspec import SCRATCH_VARIABLE
from slurmgate.model.errors import InputError
from slurmgate.model.plan import Resources
from slurmgate.model.settings import Settings, text
from slurmgate.model.text import printable

_MAX_LENGTH = 200
_ONE_NODE = ("--nodes=1", "--nodes=1-1")


def resolve(settings: Settings, asked: Resources) -> str | None:
    folder = settings.get("scratch", _folder, None)
    several = [w for w in asked.sbatch_args if w.startswith("--nodes=") and w not in _ONE_NODE]
    if (asked.nodes or 1) > 1:
        several.append(f"nodes = {asked.nodes}")
    if folder and several:
        raise InputError(
            f"scratch is for a job of one node, and this one asks for {printable(several[-1])}. "
            "The other nodes would not see its tree. Take out one of the two."
        )
    return folder


def _folder(value: object) -> str:
    folder = text(value).strip()
    if not folder.startswith(("/", "$")) or len(folder) > _MAX_LENGTH or not folder.isprintable():
        raise ValueError(
            f'it must be an absolute path of at most {_MAX_LENGTH} characters, such as "/local" or '
            '"$TMPDIR"'
        )
    if {"$", "`"} & set(SCRATCH_VARIABLE.sub("", folder)):
        raise ValueError("no shell reads it, so write only $NAME, ${NAME} or ${NAME:-/other}")
    return folder
