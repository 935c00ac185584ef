"""Comparing two pod templates by their meaning, as a typed API server would."""

import re
from fractions import Fraction

from tenure.kube.resources import Object

QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([numkMGTPE]|[KMGTPE]i)?")
UNITS = {unit: Fraction(1000) ** power for power, unit in enumerate("num kMGTPE", -3)}
UNITS |= {f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)}
QUANTITY_MAPS, QUANTITY_FIELDS = ("limits", "requests", "overhead"), ("sizeLimit", "divisor")


def same_template(one: Object, other: Object) -> bool:
    return _meaning(one, False) == _meaning(other, False)


def _meaning(value: object, is_quantity: bool) -> object:
    """Drop the nulls and empty fields that typed clients add, and make numbers of quantities."""
    if isinstance(value, list):
        return [_meaning(each, is_quantity) for each in value]
    if isinstance(value, dict):
        fields = {
            key: _meaning(each, is_quantity or _holds_quantities(key, each))
            for key, each in value.items()
        }
        if fields.get("divisor") == 0:
            del fields["divisor"]
        return {key: each for key, each in fields.items() if each not in (None, {}, [], "")}
    if is_quantity and (found := QUANTITY.fullmatch(str(value)[:64])):
        return Fraction(found[1]) * UNITS[found[2] or " "]
    return value


def _holds_quantities(key: str, value: object) -> bool:
    return key in (QUANTITY_MAPS if isinstance(value, dict) else QUANTITY_FIELDS)
