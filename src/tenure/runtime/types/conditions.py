"""Status conditions, in any form that a reconciler may hold a status in."""

from dataclasses import dataclass
from functools import cache
from typing import Literal, get_type_hints

from tenure.errors import TenureError
from tenure.kube import objects
from tenure.kube.resources import Object
from tenure.runtime.types.convert import is_model, to_plain, to_type


# A dataclass with the API's own names is the one form that msgspec and pydantic both read.
@dataclass
class Condition:
    """One aspect of an object's state."""

    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str = ""
    message: str = ""
    lastTransitionTime: str | None = None
    observedGeneration: int | None = None


def get_condition(status: object, kind: str) -> Object | None:
    """Return the condition of type `kind` as a mapping, or None if there is none.

    `status` is a mapping, a typed status or None. Given a whole object, this reads its status.
    """
    plain = status if isinstance(status, dict) else to_plain(status) or {}
    if "conditions" not in plain and isinstance(plain.get("status"), dict):
        plain = plain["status"]
    return objects.get_condition(plain, kind)


def set_condition(
    status: object,
    kind: str,
    value: bool | None,
    reason: str,
    message: str = "",
    *,
    generation: int | None = None,
) -> None:
    """Set the condition of type `kind` in a mapping or a typed status. None means Unknown.

    Its time moves only when its value does, so setting it again changes nothing.
    """
    if isinstance(status, dict):
        objects.set_condition(status, kind, value, reason, message, generation=generation)
        return
    if status is None:
        raise TenureError("the object has no status yet; make one, or give all its fields defaults")
    if not hasattr(status, "conditions"):
        raise TenureError(
            f"a {type(status).__name__} has no conditions; give the status type the field "
            "conditions: list[tenure.Condition]"
        )
    plain = {"conditions": to_plain(status.conditions or [])}
    objects.set_condition(plain, kind, value, reason, message, generation=generation)
    shape: type = type(status)
    status.conditions = to_type(plain["conditions"], _type_of_conditions(shape))


@cache
def _type_of_conditions(shape: type) -> object:
    if is_model(shape):
        return shape.model_fields["conditions"].annotation  # type: ignore[attr-defined]
    return get_type_hints(shape)["conditions"]
