"""What the API server makes of a value under a CRD's schema, and stand-ins for what one lacks.

These are pure functions on plain JSON values.
"""

import re
from collections.abc import Iterator
from math import ceil
from typing import Any

from tenure.kube.resources import Object
from tenure.runtime.types.merging import ABSENT

# The keys and indexes that lead to a field.
Place = tuple[str | int, ...]
FORMATS = {
    "date-time": "2001-01-01T00:00:00Z",
    "date": "2001-01-01",
    "byte": "1111",
    "uuid": "11111111-1111-4111-8111-111111111111",
}


def _below(schema: Object, key: str | int) -> Object | None:
    if isinstance(key, int):
        return schema.get("items")
    found = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    return found if isinstance(found, dict) else None


def _children(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list) else []


def pruned(value: Any, schema: Object | None) -> Any:
    """Leave out the nulls that the server would drop. One in a free-form field is data."""
    if schema and isinstance(value, list):
        return [pruned(item, _below(schema, 0)) for item in value]
    if schema and isinstance(value, dict):
        fields = ((key, each, _below(schema, key)) for key, each in value.items())
        return {
            key: pruned(each, below)
            for key, each, below in fields
            if each is not None or below is None or below.get("nullable")
        }
    return value


def gaps(value: Any, schema: Object, place: Place = ()) -> Iterator[tuple[Place, Object]]:
    """The fields that are required or have a default, and yet are absent, each with its schema."""
    if isinstance(value, dict):
        for key, below in schema.get("properties", {}).items():
            if key not in value and ("default" in below or key in schema.get("required", ())):
                yield (*place, key), below
                yield from gaps(sample(below), below, (*place, key))
    for key, each in _children(value):
        if below := _below(schema, key):
            yield from gaps(each, below, (*place, key))


def filled(value: Any, schema: Object) -> Any:
    """Return `value` with a sample in each gap."""
    for place, below in list(gaps(value, schema)):
        value = replaced(value, place, sample(below))
    return value


def defaulted(value: Any, schema: Object) -> Any:
    """Return `value` as the server completes it before a write."""
    lacking: list[Place] = []
    for place, below in list(gaps(value, schema)):
        if "default" not in below:
            lacking.append(place)
        elif not any(place[: len(each)] == each for each in lacking):
            value = replaced(value, place, below["default"])
    return value


def scalars(value: Any, schema: Object, place: Place = ()) -> Iterator[tuple[Place, Any, Object]]:
    if not isinstance(value, dict | list):
        yield place, value, schema
    for key, each in _children(value):
        yield from scalars(each, _below(schema, key) or {}, (*place, key))


def replaced(value: Any, place: Place, new: Any) -> Any:
    """Return a copy of `value` that has `new` at `place`, or nothing there if it is ABSENT."""
    if not place:
        return new
    key, rest = place[0], place[1:]
    if isinstance(key, int):
        return [*value[:key], replaced(value[key], rest, new), *value[key + 1 :]]
    if not isinstance(value, dict):
        return value if new is ABSENT else {key: replaced(ABSENT, rest, new)}
    changed = value | {key: replaced(value.get(key, ABSENT), rest, new)}
    return {name: each for name, each in changed.items() if each is not ABSENT}


def sample(schema: Object) -> Any:
    """The default, or else a plain value of the schema's type."""
    if "default" in schema or "enum" in schema:
        return schema["default"] if "default" in schema else schema["enum"][0]
    match schema.get("type"):
        case "object":
            return {}
        case "array":
            return [sample(schema.get("items", {}))] * schema.get("minItems", 0)
        case "boolean":
            return False
        case "string":
            return FORMATS.get(schema.get("format", ""), "1" * schema.get("minLength", 1))
    return min(ceil(schema.get("minimum", 0)) + 1, schema.get("maximum", 2**31))


def other(value: Any, schema: Object) -> Any:
    """A value that differs from `value`, and is likely to be as valid."""
    if choices := [each for each in schema.get("enum", ()) if each != value]:
        return choices[0]
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        # A small step would be lost in a change of units.
        larger = min((value + 1) * 2**20, schema.get("maximum", 2**62))
        return larger if larger != value else value - 1
    if isinstance(value, str):
        changed = re.sub(r"\d", lambda digit: "2" if digit[0] == "1" else "1", value, count=1)
        return changed if changed != value else value + "a"
    if isinstance(value, list):
        items = schema.get("items", {})
        return [] if value else [filled(sample(items), items)]
    if isinstance(value, dict) and "properties" not in schema:
        return value | {"a": sample(_below(schema, "a") or {})}
    return value
