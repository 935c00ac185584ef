"""Between plain JSON values and a user's types: msgspec structs, dataclasses and pydantic models.

msgspec knows the first two, and hands anything else to the hooks here. pydantic is never imported.
"""

import inspect
from typing import Any

import msgspec

from tenure.errors import TenureError
from tenure.kube import objects


def is_model(shape: object) -> bool:
    return hasattr(shape, "model_validate_json")


def check_shape(shape: Any) -> None:
    """Refuse a class that no object could ever be decoded into."""
    described = msgspec.inspect.type_info(shape)
    if isinstance(described, msgspec.inspect.CustomType) and not is_model(shape):
        raise TenureError(
            f"objects cannot be decoded into {getattr(shape, '__name__', shape)}; give a msgspec "
            "struct, a pydantic model or a dataclass"
        )


def to_plain(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=dump, str_keys=True)


def to_shape(value: object, shape: Any) -> Any:
    """Raises `msgspec.ValidationError` if `value` does not fit."""
    return msgspec.convert(value, shape, dec_hook=load, str_keys=True)


def dump(value: Any) -> Any:
    if not is_model(value) or inspect.isclass(value):
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
    return value.model_dump(mode="json", by_alias=True, exclude_none=True)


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
        # pydantic's own message quotes the input, which may be a Secret's data.
        problems: Any = getattr(error, "errors", list)()
        raise ValueError(
            "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in problems)
        ) from None


def schema_of(shape: Any) -> dict[str, Any]:
    """Return the JSON Schema that the type's own library gives it."""
    return msgspec.json.schema(shape, schema_hook=_model_schema)


def _model_schema(shape: Any) -> dict[str, Any]:
    if not is_model(shape):
        raise TypeError(f"{getattr(shape, '__name__', shape)} has no JSON form")
    return dict(shape.model_json_schema(by_alias=True))


def key_of(obj: object) -> str:
    """Return `namespace/name`, or the name alone for a cluster-scoped object."""
    return objects.key_of(obj if isinstance(obj, dict) else to_plain(obj))
