"""Convert values to and from JSON. Types are never coerced, because the input is untrusted."""

import json
import math
from enum import Enum
from typing import Any, TypeVar

import cattrs

T = TypeVar("T")


def _exactly(value: object, kind: type[T]) -> T:
    if issubclass(kind, Enum):  # the hook for str is also given its subclasses
        return kind(value)
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}")
    return value


def _finite(value: object, kind: type[float]) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise TypeError("expected a number")
    return float(value)


_full = cattrs.Converter(detailed_validation=False)
for _kind in (str, int, bool):
    _full.register_structure_hook(_kind, _exactly)
_full.register_structure_hook(float, _finite)

# Defaults are left out of a digest, so that a field added in a later release does not change it.
_sparse = cattrs.Converter(omit_if_default=True)


def plain(value: object) -> Any:
    return _full.unstructure(value)


def canonical(value: object) -> bytes:
    return json.dumps(_sparse.unstructure(value), sort_keys=True, separators=(",", ":")).encode()


def dumps(value: object, indent: int | None = None) -> str:
    return json.dumps(plain(value), indent=indent)


def structure(data: object, kind: type[T]) -> T:
    """Build a `kind` from JSON data. Raise ValueError if the data has another shape."""
    try:
        return _full.structure(data, kind)
    except (TypeError, KeyError, IndexError, AttributeError, OverflowError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None


def loads(text: str | bytes, kind: type[T]) -> T:
    try:
        return structure(json.loads(text), kind)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
