"""From a binding's credentials to the data of its Secret."""

import base64
import re
from collections.abc import Mapping

import jsonpath
import msgspec

from tenure import Object
from tenure.catalog.rules.problems import Blocked
from tenure.catalog.rules.progress import INJECTING
from tenure.catalog.shared.budget import within_budget

KEY = re.compile(r"(?!\.\.|\.$)[-._a-zA-Z0-9]{1,253}")
EXPRESSION = re.compile(r"\{([^{}]*)\}")


def secret_from(
    credentials: Object, transforms: list[Object], sources: Mapping[str, Mapping[str, bytes]]
) -> dict[str, str]:
    """Return base64 data. `sources` has, by name, the Secrets that `addKeysFrom` refers to."""
    values = dict(credentials)
    for transform in transforms:
        match transform:
            case {"renameKey": {"from": old, "to": new}} if old in values:
                values[new] = values.pop(old)
            case {"addKey": {"key": key, "jsonPathExpression": template}} if template:
                values[key] = render(template, values)
            case {"addKey": {"key": key, "stringValue": text}}:
                values[key] = text
            case {"addKey": {"key": key} as added}:
                values[key] = base64.b64decode(added.get("value") or "")
            case {"addKeysFrom": {"secretRef": {"name": name}}}:
                values |= sources[name]
            case {"removeKey": {"key": key}}:
                values.pop(key, None)
    for key in values:
        if not KEY.fullmatch(key):
            raise Blocked(
                INJECTING, f"{key[:80]!r} cannot be a key of a Secret; add a renameKey for it"
            )
    return {key: base64.b64encode(_bytes(value)).decode() for key, value in values.items()}


def render(template: str, values: Object) -> bytes:
    """Fill in each `{.path}` of a kubectl JSONPath template."""
    document = {
        k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in values.items()
    }
    pieces = EXPRESSION.split(template)
    for index in range(1, len(pieces), 2):
        _compile(pieces[index])
        try:
            found = within_budget(_find, pieces[index], document)
        except (TimeoutError, ValueError, jsonpath.JSONPathError):
            raise Blocked(
                INJECTING, f"{{{pieces[index]}}} cannot be evaluated; simplify it"
            ) from None
        if not found:
            raise Blocked(INJECTING, f"the credentials have nothing at {{{pieces[index]}}}")
        pieces[index] = " ".join(_bytes(each).decode() for each in found)
    return "".join(pieces).encode()


def check_templates(transforms: list[Object]) -> None:
    """Raise `Blocked` for a bad JSONPath, before the broker has issued any credentials."""
    for transform in transforms:
        for path in EXPRESSION.findall(transform.get("addKey", {}).get("jsonPathExpression", "")):
            _compile(path)


def _find(path: str, document: Object) -> list[object]:
    return _compile(path).findall(document)


def _compile(path: str) -> jsonpath.JSONPath | jsonpath.CompoundJSONPath:
    if re.match(r"\s*(range\s|end\s*$)", path):
        raise Blocked(INJECTING, "{range} is not supported; select a list like {.hosts[*].name}")
    # kubectl writes a dot inside a key as `\.`.
    standard = re.sub(r"\.((?:[\w-]*\\\.)+[\w-]*)", lambda m: str([m[1].replace("\\", "")]), path)
    try:
        return jsonpath.compile("$" + standard.strip().removeprefix("$"))
    except (jsonpath.JSONPathError, re.error, RecursionError):
        raise Blocked(INJECTING, f"{{{path}}} is not a JSONPath; write it like {{.host}}") from None


def _bytes(value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    return value.encode() if isinstance(value, str) else msgspec.json.encode(value)
