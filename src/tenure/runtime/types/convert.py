"""Between plain JSON values and a user's types: msgspec structs, dataclasses and pydantic models.

msgspec knows the first two, and hands anything else to the hooks here, which need no pydantic.
"""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec

from tenure.errors import TenureError
from tenure.kube import objects
from tenure.runtime.types.quantities import quoted


def is_model(shape: object) -> bool:
    return hasattr(shape, "model_validate_json")


def check_type(shape: Any) -> None:
    """Refuse a class that no object could ever be decoded into."""
    described = msgspec.inspect.type_info(shape)
    if isinstance(described, msgspec.inspect.CustomType) and not is_model(shape):
        raise TenureError(
            f"objects cannot be decoded into {getattr(shape, '__name__', shape)}; give a msgspec "
            "struct, a pydantic model or a dataclass"
        )


def to_plain(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=dump, str_keys=True)


def to_written(value: object) -> Any:
    """Return `value` as it is sent to the API server, without the fields that are not set.

    A field is not set if it is None and None is its default. Any other None is data, such as one
    in a mapping.
    """
    return _as_stored(value, to_plain(value))


def to_type(value: object, shape: Any) -> Any:
    """Raises `msgspec.ValidationError` if `value` does not fit."""
    return msgspec.convert(value, shape, dec_hook=load, str_keys=True)


def dump(value: Any) -> Any:
    if not is_model(value) or inspect.isclass(value):
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
    dumped = value.model_dump(mode="json", by_alias=True, exclude_computed_fields=True)
    return _as_stored(value, dumped)


def _as_stored(value: Any, dumped: Any) -> Any:
    """Put back the secrets that pydantic masks, and leave out each None that is the default."""
    if hasattr(value, "get_secret_value"):
        secret = value.get_secret_value()
        return secret.decode() if isinstance(secret, bytes) else to_plain(secret)
    if is_model(value) and set(type(value).model_fields) == {"root"} and hasattr(value, "root"):
        return _as_stored(value.root, dumped)
    if isinstance(dumped, list) and isinstance(value, Collection) and len(value) == len(dumped):
        return list(map(_as_stored, value, dumped))
    if not isinstance(dumped, dict):
        return dumped
    if isinstance(value, dict) and len(value) == len(dumped):
        return dict(zip(dumped, map(_as_stored, value.values(), dumped.values()), strict=True))
    for name, key, default in fields_of(value):
        if key in dumped:
            dumped[key] = _as_stored(getattr(value, name), dumped[key])
            if dumped[key] is None and default is None:
                del dumped[key]
    return dumped


def fields_of(value: Any) -> Iterator[tuple[str, str, object]]:
    """Yield the name, the JSON key and the default of each field, if `value` has fields."""
    if is_model(value):
        for name, field in type(value).model_fields.items():
            yield name, field.serialization_alias or name, field.default
    elif isinstance(value, msgspec.Struct):
        # `msgspec.structs.fields` would evaluate every annotation, at each call.
        names, defaults = value.__struct_fields__, value.__struct_defaults__
        required = (msgspec.NODEFAULT,) * (len(names) - len(defaults))
        yield from zip(names, value.__struct_encode_fields__, required + defaults, strict=True)
    elif dataclasses.is_dataclass(value):
        yield from ((each.name, each.name, each.default) for each in dataclasses.fields(value))


def load(shape: Any, value: object) -> Any:
    if not is_model(shape):
        raise TypeError(f"cannot decode a {shape}")
    if isinstance(value, shape):
        return value
    # A newer API server has fields that the model lacks, and writes keep those that it hides.
    options = {"extra": "ignore"} if shape.model_config.get("extra") == "forbid" else {}
    try:
        return shape.model_validate_json(msgspec.json.encode(value), **options)
    except ValueError as error:
        problems: Any = getattr(error, "errors", list)()
        if (mended := quoted(value, problems)) is not None:
            return load(shape, mended)
        # pydantic's own message quotes the input, which may be a Secret's data.
        raise ValueError(
            "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in problems)
        ) from None


def varies(factory: Callable[..., object]) -> bool:
    """Whether a default factory is seen to give different values."""
    try:
        first, *others = (factory() for _ in range(16))
    except Exception:
        # It may need what only the running program has, such as its environment.
        return False
    return type(first).__eq__ is not object.__eq__ and any(first != each for each in others)


def key_of(obj: object) -> str:
    """Return `namespace/name`, or the name alone for a cluster-scoped object."""
    return objects.key_of(obj if isinstance(obj, dict) else to_plain(obj))
