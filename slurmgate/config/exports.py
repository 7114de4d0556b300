"""Read sbatch's `--export`. Passed on as written, it would break every srun inside the job."""

import re

from attrs import field, frozen

_ITEM = re.compile(r"""(?:[^,'"]|'[^']*'|"[^"]*")+""")  # a quoted comma does not end an item


@frozen
class Export:
    assigned: dict[str, str] = field(factory=dict)
    # What the job inherits, as a value for --export: NIL, NONE, or names. None is everything.
    inherited: str | None = None


def parse(value: str) -> Export:
    if value.upper() in ("NONE", "NIL"):
        return Export(inherited=value.upper())
    if not value or _ITEM.sub("", value).strip(","):
        raise ValueError("write ALL, NONE, NIL or a list such as ALL,NAME=value")
    assigned, names = {}, []
    for item in _ITEM.findall(value):
        # sbatch takes quotes off a whole item, and leaves those around a value in place.
        whole = item[0] == item[-1] and item[0] in "'\""
        name, equals, content = (item[1:-1] if whole else item).partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"{name[:40]!r} is not a variable's name")
        if equals:
            assigned[name] = content
        else:
            names.append(name)
    if "ALL" in map(str.upper, names):
        return Export(assigned)
    return Export(assigned, ",".join(["NONE", *names]))
