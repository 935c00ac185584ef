"""Objects that do not fit their type: saying why, and decoding one for its clean-up regardless."""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, NoReturn, Union, get_args, get_origin, get_type_hints

import msgspec

from tenure.errors import TenureError
from tenure.kube.decoding import unread
from tenure.kube.resources import Object
from tenure.runtime.types.convert import is_model, to_type

WORD = re.compile(r"\w+")
PLACE = re.compile(r" - at `\$[^`]*`$")


def explain(error: Exception, obj: Object) -> str:
    """Say why `obj` does not fit, to people who may not be allowed to read it.

    A validator can quote its input, so every word of the object's values is left out. That would
    miss a decoded value, so of a Secret only the place is named.
    """
    text = str(error)
    place = found[0] if (found := PLACE.search(text)) else ""
    if obj["kind"] == "Secret":
        return f"the operator's log has the reason{place}"
    values = _values([each for key, each in obj.items() if key not in ("apiVersion", "kind")])
    # An error may show a value as it is, or with its line breaks escaped.
    hidden = {word for each in values for word in WORD.findall(f"{each} {each!r}")}
    return WORD.sub(lambda w: "..." if w[0] in hidden else w[0], text.removesuffix(place)) + place


def _values(*waiting: object) -> Iterator[object]:
    stack = list(waiting)
    while stack:
        if isinstance(value := stack.pop(), dict | list):
            stack += value.values() if isinstance(value, dict) else value
        else:
            yield value


class Unknown:
    """Stands for a field that has no value to give. Using it fails, where a default would guess."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: object) -> NoReturn:
        raise TenureError(f"the field {self._name} is missing or unreadable; repair the object")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    __bool__ = __eq__ = __hash__ = __str__ = __iter__ = __getitem__ = __contains__ = _refuse


def readable_part(value: Any, name: str = "") -> Any:
    """Put an `Unknown` in the place of each part that the cache could not read."""
    if isinstance(value, dict):
        return {key: readable_part(each, key) for key, each in value.items()}
    if isinstance(value, list):
        return [readable_part(each, name) for each in value]
    return Unknown(name) if isinstance(value, str) and unread(value.encode()) else value


def salvage(value: Any, shape: Any) -> Any:
    """Decode the parts of `value` that fit `shape`, and keep the others as they are stored."""
    if isinstance(value, Unknown):
        return value
    with suppress(Exception):
        return to_type(value, shape)
    origin, arguments = get_origin(shape) or shape, get_args(shape)
    if origin is Annotated:
        return salvage(value, arguments[0])
    if origin in (Union, UnionType):
        options = [each for each in arguments if each is not NoneType]
        return value if options[1:] else salvage(value, options[0])
    if isinstance(value, list) and origin is list and arguments:
        return [salvage(each, arguments[0]) for each in value]
    if not isinstance(value, dict) or not isinstance(origin, type):
        return value
    if origin is dict and arguments:
        return {key: salvage(each, arguments[1]) for key, each in value.items()}
    if is_model(origin):
        return _model(value, origin)
    if issubclass(origin, msgspec.Struct):
        fields = [
            (f.name, f.encode_name, f.type, f.required) for f in msgspec.structs.fields(shape)
        ]
    elif dataclasses.is_dataclass(origin):
        hints, unset = get_type_hints(origin), dataclasses.MISSING
        fields = [
            (f.name, f.name, hints[f.name], f.default is f.default_factory is unset)
            for f in dataclasses.fields(origin)
            if f.init
        ]
    else:
        return value
    given = {
        name: salvage(value.get(key, Unknown(key)), inner)
        for name, key, inner, required in fields
        if required or key in value
    }
    try:
        return origin(**given)
    except Exception:
        return _unchecked(origin)(**given)


@cache
def _unchecked(shape: type) -> Any:
    return type(shape)(shape.__name__, (shape,), {"__post_init__": lambda *_: None})


def _model(value: Object, shape: Any) -> Any:
    keys = {name: field.alias or name for name, field in shape.model_fields.items()}
    required = (keys[name] for name, field in shape.model_fields.items() if field.is_required())
    model = shape.model_construct(**{key: Unknown(key) for key in required} | value)
    for name, key in keys.items():
        if key in value:
            # This runs the field's own validators, which may normalise its value.
            with suppress(Exception):
                shape.__pydantic_validator__.validate_assignment(model, name, value[key])
            if vars(model)[name] is value[key]:
                vars(model)[name] = salvage(value[key], shape.model_fields[name].annotation)
    return model
