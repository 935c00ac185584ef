"""Parameters as a command line gives them. No error quotes a value, since it may be secret."""

import re
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from tenure import TenureError
from tenure.catalog.rules.parameters import Parameters, merged
from tenure.catalog.shared.parameters import check_schema
from tenure.kube.resources import Object

UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)


class Arguments:
    """The parameters given with `-p`, `--params-json` and `--secret`."""

    def __init__(self, pairs: Sequence[str], document: str | None, secrets: Sequence[str]) -> None:
        try:
            self._typed = {} if document is None else msgspec.json.decode(document, type=Object)
        except UNREADABLE as error:
            raise TenureError(f"--params-json must be a JSON object: {error}") from None
        self._texts: dict[str, str] = {}
        for pair in pairs:
            key, equals, value = pair.partition("=")
            if not (key and equals):
                raise TenureError("a parameter has no name or no '='; give -p KEY=VALUE")
            if re.search("[\ud800-\udfff]", pair):
                raise TenureError(f"the parameter {key} is not UTF-8; encode it as text")
            if key in self._texts or key in self._typed:
                raise TenureError(f"the parameter {key} is given twice; keep one")
            self._texts[key] = value
        self._sources = list(map(_source, secrets))

    def spec(self, schema: Object | None, *defaults: Object | None) -> Object:
        """Return the spec's parameter fields, checked by `schema` unless some are in Secrets."""
        values = self._typed | {k: _typed(v, k, schema or {}) for k, v in self._texts.items()}
        if not self._sources:
            check_schema(Parameters(merged(*defaults, values), set()), schema)
        return {"parameters": values, "parametersFrom": self._sources}


def _source(text: str) -> Object:
    if not (match := re.fullmatch(r"([a-z0-9.-]+)\[([\w.-]+)\]", text, re.ASCII)):
        raise TenureError("--secret takes NAME[KEY]: a Secret, and its key that holds JSON")
    return {"secretKeyRef": {"name": match[1], "key": match[2]}}


def _typed(text: str, key: str, schema: Object) -> object:
    """Return `text` unchanged, or read as JSON if the schema says that `key` is no string."""
    # A broker's schema can have any shape.
    with suppress(KeyError, TypeError, *UNREADABLE):
        if "string" not in schema["properties"][key]["type"]:
            return msgspec.json.decode(text)
    return text
