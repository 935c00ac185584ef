"""Reading label and field selectors, to judge an object without asking the API server."""

import re
from typing import Any

from tenure.errors import TenureError
from tenure.kube.listwatch import Selection
from tenure.kube.resources import Object

# Commas separate the requirements, except inside the brackets of a set.
REQUIREMENT = re.compile(r"(?:[^,(]|\([^)]*\))+")
LABEL = re.compile(
    r"(?P<absent>!)?\s*(?P<key>[\w./-]+)\s*"
    r"(?:(?P<operator>==?|!=|\bin\b|\bnotin\b)\s*\(?(?P<values>[\w\s.,-]*)\)?)?"
)
FIELD = re.compile(r"(?P<path>[\w.]+)(?P<operator>==?|!=)(?P<value>[^\\]*)")


def surely_selects(selection: Selection, obj: Object) -> bool:
    """Whether a list of `selection` would hold `obj`. False when only the server could tell."""
    metadata = obj["metadata"]
    if selection.namespace not in (None, metadata.get("namespace")) or not selection.keeps(obj):
        return False
    try:
        expressions = label_selector(selection.labels) if selection.labels else ()
    except TenureError:
        return False
    if not all(_has_label(each, metadata.get("labels") or {}) for each in expressions):
        return False
    return all(_has_field(each, obj) for each in selection.fields.split(",") if each)


def surely_excludes(selection: Selection, obj: Object) -> bool:
    """Whether a list of `selection` would lack `obj`. False when only the server could tell."""
    metadata = obj["metadata"]
    try:
        expressions = label_selector(selection.labels) if selection.labels else ()
    except TenureError:
        expressions = ()
    labelled = all(_has_label(each, metadata.get("labels") or {}) for each in expressions)
    inside = selection.namespace in (None, metadata.get("namespace"))
    return not (labelled and inside and selection.keeps(obj))


def _has_label(expression: Object, labels: dict[str, str]) -> bool:
    value = labels.get(expression["key"])
    found = value in expression["values"] if "values" in expression else value is not None
    return found == (expression["operator"] in ("In", "Exists"))


def _has_field(requirement: str, obj: Object) -> bool:
    if not (parsed := FIELD.fullmatch(requirement)):
        return False
    value: Any = obj
    for step in parsed["path"].split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return isinstance(value, str) and (value == parsed["value"]) != (parsed["operator"] == "!=")


def label_selector(text: str) -> list[Object]:
    """Return a selector such as `app=db,!draft` as the `matchExpressions` of a LabelSelector."""
    expressions: list[Object] = []
    for requirement in REQUIREMENT.findall(text):
        if not (parsed := LABEL.fullmatch(requirement.strip())):
            raise TenureError(f"{text!r} is not a label selector; give one such as app=db,!draft")
        expression: Object = {"key": parsed["key"]}
        if parsed["operator"]:
            expression["operator"] = "NotIn" if parsed["operator"] in ("!=", "notin") else "In"
            expression["values"] = [each.strip() for each in parsed["values"].split(",")]
        else:
            expression["operator"] = "DoesNotExist" if parsed["absent"] else "Exists"
        expressions.append(expression)
    return expressions
