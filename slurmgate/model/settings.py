"""Picks each setting from the first layer that has it, and says where a bad one came from."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from attrs import frozen

from slurmgate.model.clusters import CONNECTION_FIELDS, Cluster
from slurmgate.model.errors import InputError
from slurmgate.model.text import printable

T = TypeVar("T")
D = TypeVar("D")

Parser = Callable[[object], T]  # raises ValueError with the fix

MAX_TEXT = 64 << 10
_MAX_ITEMS = 256


@frozen
class Layer:
    values: object  # settings are its attributes, and None is unset
    label: Callable[[str], str]  # gives a setting's name as the user wrote it, for messages


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@frozen
class Settings:
    layers: Sequence[Layer]

    @classmethod
    def of_cluster(cls, cluster: Cluster) -> "Settings":
        def label(name: str) -> str:
            return flag(name) if name in CONNECTION_FIELDS else f"[{cluster.backend}] {name}"

        return cls([Layer(cluster, label)])

    def get(self, name: str, parse: Parser[T], default: D) -> T | D:
        return next(iter(self.each(name, parse)), default)

    def each(self, name: str, parse: Parser[T]) -> list[T]:
        """Return the value from each layer that has one, highest priority first."""
        given = ((layer, getattr(layer.values, name, None)) for layer in self.layers)
        return [
            _parsed(layer.label(name), value, parse) for layer, value in given if value is not None
        ]


def checked(name: str, value: object, parse: Parser[T]) -> T:
    """Parse one flag's value. Raise InputError if it is bad."""
    return _parsed(flag(name), value, parse)


def _parsed(label: str, value: object, parse: Parser[T]) -> T:
    try:
        return parse(value)
    except ValueError as error:
        raise InputError(printable(f"{label} is {_shown(value)}: {error}.")) from None
    except RecursionError:
        raise InputError(printable(f"{label} is nested too deeply. Give a plain value.")) from None


def _shown(value: object) -> str:
    try:
        return printable(repr(list(value) if isinstance(value, tuple) else value), 80)
    except (ValueError, RecursionError):  # thousands of digits, or of levels
        return "too large to show"


def byte_size(value: str) -> int:
    """Return the text's size in UTF-8, which is what the kernel's limits count."""
    return len(value.encode(errors="replace"))


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("it must be a string that is not empty")
    return any_text(value)


def any_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("it must be a string; put it in quotes")
    if byte_size(value) > MAX_TEXT or "\0" in value:
        raise ValueError("it must be at most 64 KiB in UTF-8, with no NUL character")
    return value


def word(pattern: str, rule: str) -> Parser[str]:
    def parse(value: object) -> str:
        if not re.fullmatch(pattern, text(value).strip(), re.ASCII):
            raise ValueError(f"it must be {rule}")
        return text(value).strip()

    return parse


def choice(*known: str) -> Parser[str]:
    def parse(value: object) -> str:
        if text(value).strip().lower() not in known:
            raise ValueError(f"it must be one of {', '.join(known)}")
        return text(value).strip().lower()

    return parse


def boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("it must be true or false, without quotes")
    return value


def integer(least: int, most: int) -> Parser[int]:
    def parse(value: object) -> int:
        if isinstance(value, str) and re.fullmatch(r" *[0-9]{1,12} *", value):
            value = int(value)
        if type(value) is not int or not least <= value <= most:
            raise ValueError(f"it must be a whole number from {least} to {most}")
        return value

    return parse


def items(parse: Parser[T]) -> Parser[tuple[T, ...]]:
    """A list, or one string that stands for a list of one."""

    def parse_all(value: object) -> tuple[T, ...]:
        values = [value] if isinstance(value, str) else value
        if not isinstance(values, list | tuple) or len(values) > _MAX_ITEMS:
            raise ValueError(f"it must be a list of at most {_MAX_ITEMS} items")
        return tuple(map(parse, values))

    return parse_all


def table(key: Parser[str], parse: Parser[T]) -> Parser[dict[str, T]]:
    def parse_all(value: object) -> dict[str, T]:
        if not isinstance(value, Mapping) or len(value) > _MAX_ITEMS:
            raise ValueError(f"it must be a table of at most {_MAX_ITEMS} names and values")
        return {key(name): parse(item) for name, item in value.items()}

    return parse_all
