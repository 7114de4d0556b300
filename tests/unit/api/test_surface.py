"""The public surface. After a deliberate change: python tests/unit/api/test_surface.py"""

import enum
import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

import attrs
import pytest

import slurmgate
import slurmgate.lab

GOLDEN = Path(__file__).with_name("surface.txt")


def short(text):
    return re.sub(r"\b(?:[a-z_]+\.)+(?=[A-Z])", "", text)


def function(name, value):
    prefix = "async def" if inspect.iscoroutinefunction(value) else "def"
    return short(f"{prefix} {name}{inspect.signature(value)}")


def members(kind):
    fields = attrs.fields_dict(kind) if attrs.has(kind) else {}
    for name, field in fields.items():
        if not name.startswith("_"):
            default = field.default
            default = default.factory() if isinstance(default, attrs.Factory) else default
            suffix = "" if default is attrs.NOTHING else f" = {default!r}"
            yield short(f"{name}: {inspect.formatannotation(field.type)}") + suffix
    ours = [base for base in kind.__mro__ if base.__module__.startswith("slurmgate")]
    for name in sorted({name for base in ours for name in vars(base)} - set(fields)):
        if name.startswith("_"):
            continue
        value = inspect.getattr_static(kind, name)
        if isinstance(value, property):
            yield "property " + function(name, value.fget).removeprefix("def ")
        elif callable(value := getattr(kind, name)):
            yield function(name, value)
        else:
            yield f"{name} = {value.value if isinstance(value, enum.Enum) else value!r}"


def describe(name, value):
    if inspect.isfunction(value):
        return [function(name, value)]
    if not inspect.isclass(value):
        return [short(f"{name} = {value}")]
    bases = ", ".join(base.__name__ for base in value.__bases__ if base is not object)
    return [f"class {name}({bases})".removesuffix("()"), *(f"    {m}" for m in members(value))]


def held_in(annotation):
    if attrs.has(annotation) and inspect.isclass(annotation):
        yield annotation
        inner = [field.type for field in attrs.fields(annotation)]
    else:
        inner = typing.get_args(annotation)
    for each in inner:
        yield from held_in(each)


def surface():
    lines = []
    for title, module in {
        "slurmgate": slurmgate,
        "slurmgate.aio": slurmgate.aio,
        "slurmgate.events": slurmgate.events,
        "slurmgate.lab": slurmgate.lab,
    }.items():
        lines += ["", f"# {title}"]
        for name in module.__all__:
            value = getattr(module, name)
            lines += [f"module {name}"] if inspect.ismodule(value) else describe(name, value)
    lines += ["", "# Reached through Result"]
    for kind in dict.fromkeys(held_in(slurmgate.Result)):
        if kind.__name__ not in slurmgate.__all__:
            lines += describe(kind.__name__, kind)
    return "\n".join(lines[1:]) + "\n"


def test_the_surface_is_the_one_on_record():
    assert surface() == GOLDEN.read_text(), __doc__


@pytest.mark.parametrize("name", ["Controller", "Run", "connect"])
def test_asyncio_has_what_trio_has(name):
    assert describe(name, getattr(slurmgate.aio, name)) == describe(name, getattr(slurmgate, name))


PROGRAM = """\
from collections.abc import Sequence
from typing import assert_type

import slurmgate
from slurmgate import events

def show(event: events.Event) -> None:
    if isinstance(event, events.Output):
        assert_type(event.text, str)

cluster, request = slurmgate.Slurm(), slurmgate.Request(gpus=1)
assert_type(slurmgate.run(cluster, request, on_event=show).outcome, slurmgate.Outcome)

async def main() -> None:
    async with slurmgate.connect(cluster) as first, slurmgate.aio.connect(cluster) as second:
        assert_type(await first.gc(), Sequence[slurmgate.Removal])
        assert_type(await (await second.start(request)).wait(), slurmgate.Result)

# Strict mode reports an ignore that was not needed.
slurmgate.run(request, cluster)  # type: ignore[arg-type]
slurmgate.missing  # type: ignore[attr-defined]
"""


@pytest.mark.thorough
def test_the_lazy_exports_are_typed(tmp_path):
    program = tmp_path / "program.py"
    exports = "".join(f"slurmgate.{name}\n" for name in slurmgate.__all__)
    program.write_text(PROGRAM + exports)
    # From the project's root, where the cache of its own type check makes this quick.
    argv = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", program]
    done = subprocess.run(argv, cwd=GOLDEN.parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


if __name__ == "__main__":
    GOLDEN.write_text(surface())
