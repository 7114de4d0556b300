"""Parse the settings that only pods have: TPUs, node selectors, tolerations and Job templates."""

import json
import math
from collections.abc import Mapping
from typing import Any

from slurmgate.model.errors import InputError
from slurmgate.model.plan import Tpu
from slurmgate.model.settings import Parser, any_text, integer, table, word
from slurmgate.model.text import printable, suggestion

MAX_TEMPLATE = 128 << 10

_LABEL = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
_key = word(rf"([a-z0-9.-]{{1,253}}/)?{_LABEL}", "a label's name, such as example.com/pool")
_value = word(_LABEL, "a label's value: at most 63 letters, digits and . _ -")
_TOLERATION: Mapping[str, Parser[object]] = {
    "key": _key,
    "operator": word("Equal|Exists", "Equal or Exists as an operator"),
    "value": any_text,
    "effect": word("NoSchedule|PreferNoSchedule|NoExecute", "a taint's effect, such as NoSchedule"),
    "tolerationSeconds": integer(0, 10**9),
}
_TPU: Mapping[str, Parser[object]] = {
    "accelerator": _value,
    "topology": word(r"[1-9]\d{0,2}(x[1-9]\d{0,2}){1,2}", "a topology such as 2x2 or 2x2x1"),
    "count": integer(1, 1024),
}
# The parts of a Job that slurmgate adds to, and the shape that each must have.
_METADATA: Mapping[str, object] = {"labels": {}, "annotations": {}}
_CONTAINER = {
    "resources": {"requests": {}, "limits": {}},
    "securityContext": {},
    "volumeMounts": [{}],
}
_POD = {
    "containers": [_CONTAINER],
    "securityContext": {},
    "nodeSelector": {},
    "tolerations": [{}],
    "volumes": [{}],
}
_JOB = {"metadata": _METADATA, "spec": {"template": {"metadata": _METADATA, "spec": _POD}}}

node_selector = table(_key, lambda value: value if value == "" else _value(value))


def tpu(value: object) -> Tpu:
    given = _fields(value, _TPU)
    if not {"accelerator", "topology"} <= given.keys():
        raise ValueError("it needs an accelerator and a topology")
    chips = math.prod(map(int, given["topology"].split("x")))
    return Tpu(given["accelerator"], given["topology"], given.get("count", chips))


def toleration(value: object) -> str:
    return json.dumps(_fields(value, _TOLERATION), sort_keys=True)


def template(text: str, path: str) -> str:
    """Check that a JSON or YAML file holds one usable Job, and return that Job as JSON."""
    try:
        documents = [json.loads(text)] if path.lower().endswith(".json") else _yaml(text)
        job = _shaped(_only_job(documents), _JOB, "")
        if any(job.get("spec", {}).get(name, 1) != 1 for name in ("parallelism", "completions")):
            raise ValueError("an attempt is one pod, so parallelism and completions must be 1")
        written = ""
        for piece in json.JSONEncoder(default=str, allow_nan=False).iterencode(job):
            if len(written := written + piece) > MAX_TEMPLATE:  # YAML aliases can multiply
                raise ValueError("it is over 128 KiB as JSON")
    except (ValueError, TypeError, RecursionError) as error:
        why = " ".join(str(error).split())
        raise InputError(printable(f"The template {path} cannot be used: {why}.", 600)) from None
    return written


def _fields(value: object, parsers: Mapping[str, Parser[object]]) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"it must be a table with {', '.join(parsers)}")
    for key in value.keys() - parsers.keys():
        raise ValueError(f"it has no key {key!r}. {suggestion(str(key), parsers)[:-1]}")
    return {key: parsers[key](item) for key, item in value.items()}


def _yaml(text: str) -> list[Any]:
    try:
        import yaml
    except ImportError:
        raise ValueError(
            "YAML needs the extra slurmgate[kubernetes]; a .json file does not"
        ) from None
    try:
        return [document for document in yaml.safe_load_all(text) if document is not None]
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None


def _only_job(documents: list[Any]) -> Any:
    found = documents[0] if len(documents) == 1 else None
    if isinstance(found, dict) and found.get("kind") == "List":
        found = found.get("items")
    if isinstance(found, list) and len(found) == 1:
        found = found[0]
    if not isinstance(found, dict) or found.get("kind") != "Job":
        raise ValueError("it must hold one object, of kind Job")
    return found


def _shaped(value: Any, shape: Any, where: str) -> Any:
    """Check a value against `shape`, and drop its nulls, which Kubernetes reads as absent."""
    if type(value) is not type(shape):
        raise ValueError(
            f"{where[1:]} must be a {'list' if isinstance(shape, list) else 'mapping'}"
        )
    if isinstance(shape, list):
        if len(value) > 100:
            raise ValueError(f"{where[1:]} has over 100 items")
        return [_shaped(item, shape[0], f"{where}[]") for item in value]
    return {
        key: _shaped(item, shape[key], f"{where}.{key}") if key in shape else item
        for key, item in value.items()
        if item is not None
    }
