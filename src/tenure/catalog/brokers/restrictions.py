"""A broker's `catalogRestrictions`: label-selector expressions over a class or a plan."""

import re
from dataclasses import dataclass

from tenure import Object
from tenure.catalog.api.kinds import KindFamily
from tenure.catalog.rules.problems import Blocked

SYNC_FAILED = "ErrorSyncingCatalog"
# The quantifiers are possessive, so that no tenant's text can make the pattern backtrack.
_TERM = re.compile(
    r"\s*+(?P<key>[\w.]++)\s*+"
    r"(?:(?P<sign>==|!=|=)(?P<value>[^,()=!]*+)|(?P<word>in|notin)\s*+\((?P<values>[^()]*+)\)\s*+)"
    r"(?:,|\Z)"
)


@dataclass(frozen=True)
class _Rule:
    """One term of a selector: the property `key` must be among `values`, or must not be."""

    key: str
    values: frozenset[str]
    among: bool


class Restrictions:
    """A broker's parsed `catalogRestrictions`, which decide the classes and plans to list."""

    def __init__(self, family: KindFamily, given: Object) -> None:
        self._class_key, self._family = f"spec.{family.field('Class')}.name", family
        keys = ["name", "spec.externalName", "spec.externalID"]
        self._classes = _rules(given.get("serviceClass") or [], keys)
        self._plans = _rules(given.get("servicePlan") or [], [*keys, "spec.free", self._class_key])

    def allow(self, name: str, spec: Object) -> bool:
        """Whether the class or plan with this name and spec is to be listed."""
        rules = self._classes
        facts = {"name": name} | {f"spec.{k}": spec[k] for k in ("externalName", "externalID")}
        if parent := spec.get(self._family.field("ClassRef")):
            rules = self._plans
            facts |= {"spec.free": str(spec["free"]).lower(), self._class_key: parent["name"]}
        return all((facts[rule.key] in rule.values) == rule.among for rule in rules)


def _rules(expressions: list[str], keys: list[str]) -> list[_Rule]:
    """Parse selectors. Refuse a misspelt property, which would match nothing and empty the list."""
    rules = []
    for text in expressions:
        position = 0
        while position < len(text):
            term = _TERM.match(text, position)
            if not term or term["key"] not in keys:
                raise Blocked(
                    SYNC_FAILED,
                    f"the restriction {text[:200]!r} is not valid; "
                    f"use =, !=, in (...) or notin (...) on {', '.join(keys)}",
                )
            values = (term["value"] or term["values"] or "").split(",")
            among = (term["sign"] or term["word"]) not in ("!=", "notin")
            rules.append(_Rule(term["key"], frozenset(v.strip() for v in values), among))
            position = term.end()
    return rules
