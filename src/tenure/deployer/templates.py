"""Comparing two pod templates by their meaning, as a typed API server would."""

import re
from fractions import Fraction

from tenure import Object

QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([numkMGTPE]|[KMGTPE]i)?")
UNITS = {unit: Fraction(1000) ** power for power, unit in enumerate("num kMGTPE", -3)}
UNITS |= {f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)}
QUANTITY_MAPS, QUANTITY_FIELDS = ("limits", "requests", "overhead"), ("sizeLimit", "divisor")
# The keys of these maps are the user's own, so an empty value is a value like any other.
TEXT_MAPS = {
    "labels",
    "annotations",
    "nodeSelector",
    "matchLabels",
    "volumeAttributes",
    "options",
    "userAnnotations",
}
# Outside these fields, an empty object says something: an empty `labelSelector` selects all pods.
NOTHING_IF_EMPTY = {
    *TEXT_MAPS,
    *QUANTITY_MAPS,
    *("metadata", "resources", "lifecycle", "dnsConfig", "emptyDir"),
    *("securityContext", "capabilities", "seLinuxOptions", "windowsOptions"),
    *("affinity", "nodeAffinity", "podAffinity", "podAntiAffinity", "preference"),
}
# An empty string is the same as no field, except in these, where it turns a default off.
SOMETHING_IF_BLANK = ("storageClassName", "volumeAttributesClassName")


def same_template(one: Object, other: Object) -> bool:
    return _meaning(one) == _meaning(other)


def _meaning(value: object, field: str = "") -> object:
    """Drop the empty fields that typed clients add or omit, and make numbers of quantities."""
    if isinstance(value, list):
        return [_meaning(each) for each in value]
    if not isinstance(value, dict):
        return _amount(value) if field in QUANTITY_FIELDS else value
    if field in TEXT_MAPS:
        return {key: "" if each is None else each for key, each in value.items()}
    if field in QUANTITY_MAPS:
        return {key: _amount(each) for key, each in value.items()}
    fields = {key: _meaning(each, key) for key, each in value.items()}
    return {key: each for key, each in fields.items() if not _says_nothing(key, each)}


def _says_nothing(field: str, value: object) -> bool:
    if value == {}:
        return field in NOTHING_IF_EMPTY
    if value == "":
        return field not in SOMETHING_IF_BLANK
    return value in (None, []) or (field, value) == ("divisor", 0)


def _amount(value: object) -> object:
    found = QUANTITY.fullmatch(str(value)[:64])
    return Fraction(found[1]) * UNITS[found[2] or " "] if found else value
