"""Quantities in the official client's models, which take "1" but not the 1 that manifests have."""

from typing import Any

import msgspec

# The models do not mark them. These are the ones in specs, by model and JSON key.
QUANTITIES = {
    "V1ResourceRequirements": ("limits", "requests"),
    "V1VolumeResourceRequirements": ("limits", "requests"),
    "V1PodSpec": ("overhead",),
    "V1EmptyDirVolumeSource": ("sizeLimit",),
    "V1ResourceFieldSelector": ("divisor",),
    "V1ResourceQuotaSpec": ("hard",),
    "V1PersistentVolumeSpec": ("capacity",),
    "V1LimitRangeItem": ("default", "defaultRequest", "max", "maxLimitRequestRatio", "min"),
    "V2MetricTarget": ("averageValue", "value"),
}
KEYS = {key for keys in QUANTITIES.values() for key in keys}


def quoted(value: Any, problems: list[dict[str, Any]]) -> Any:
    """Return a copy of `value` with strings for the integers that pydantic refused as quantities.

    Return None if it refused none.
    """
    paths = [
        each["loc"]
        for each in problems
        if each["type"] == "string_type"
        and type(each["input"]) is int
        and KEYS.intersection(each["loc"][-2:])
    ]
    copy, changed = msgspec.to_builtins(value), False
    for *steps, last in paths:
        try:
            parent = copy
            for step in steps:
                parent = parent[step]
            if type(parent[last]) is int:
                parent[last], changed = str(parent[last]), True
        except (LookupError, TypeError):
            # The path names a member of a union, which is no quantity.
            continue
    return copy if changed else None
