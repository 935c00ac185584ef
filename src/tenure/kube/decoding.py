"""Decoding answers so that one object cannot spoil another.

The API server stores JSON that is nested 10,000 deep, and Python gives up near 1,000. So whatever
lies deeper than `MAX_DEPTH` is replaced by a placeholder, which the client refuses to send back.
"""

import re
import secrets
from collections.abc import Callable
from itertools import accumulate
from typing import TypeVar

import msgspec

from tenure.kube.resources import Object

# Code that walks an object, such as `copy.deepcopy`, takes up to three frames for each level.
MAX_DEPTH = 200
# Random, so that no stored text can be mistaken for a placeholder.
_TAG = f"(unread {secrets.token_hex(8)})"
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep; flatten it {_TAG}"
UNCONVERTED = f"its conversion webhook fails on it; kubectl get shows why {_TAG}"

_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|([\[{])|([\]}])')
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[{]}"'))

T = TypeVar("T")
Fields = dict[str, msgspec.Raw]


class _Page(msgspec.Struct):
    """One page of a list, whose objects have only been split into their fields."""

    metadata: Object | None = None
    items: list[Fields] | None = None


class _Event(msgspec.Struct):
    """One line of a watch."""

    type: str
    object: msgspec.Raw


_any = msgspec.json.Decoder().decode
_object: Callable[[bytes], Object] = msgspec.json.Decoder(Object).decode
_fields: Callable[[bytes], Object] = msgspec.json.Decoder(Fields).decode
_page, _event = msgspec.json.Decoder(_Page).decode, msgspec.json.Decoder(_Event).decode


def decode_object(json: bytes) -> Object:
    return _object(shallow(json))


def decode_page(json: bytes, *, raw: bool) -> Object:
    """With `raw`, each item is as `raw_object` returns it."""
    if not raw:
        return _object(shallow(json, MAX_DEPTH + 2))
    page = _skimmed(_page, json, MAX_DEPTH + 2)
    return {"metadata": page.metadata, "items": list(map(_with_metadata, page.items or ()))}


def decode_event(json: bytes, *, raw: bool) -> tuple[str, Object]:
    event = _skimmed(_event, json, MAX_DEPTH + 1)
    decode = raw_object if raw and event.type != "ERROR" else decode_object
    return event.type, decode(bytes(event.object))


def raw_object(json: bytes) -> Object:
    """Decode the metadata, but for its managedFields. Those and all else stay `msgspec.Raw`."""
    return _with_metadata(_skimmed(_fields, json, MAX_DEPTH))


def _with_metadata(fields: Object) -> Object:
    metadata = _fields(fields.get("metadata", b"{}"))
    fields["metadata"] = {
        key: value if key == "managedFields" else _any(value) for key, value in metadata.items()
    }
    return fields


def _skimmed(decode: Callable[[bytes], T], json: bytes, depth: int) -> T:
    """Decode into raw parts, which spares the search for deep ones unless one is in the way."""
    try:
        return decode(json)
    except RecursionError:
        return decode(shallow(json, depth))


def unread(json: bytes) -> str:
    """Why some part of `json` is a placeholder. Empty if none is."""
    if _TAG.encode() not in json:
        return ""
    return (UNCONVERTED if UNCONVERTED.encode() in json else TOO_DEEP).removesuffix(f" {_TAG}")


def shallow(json: bytes, limit: int = MAX_DEPTH) -> bytes:
    """Return `json` with a placeholder for each map or list that lies deeper than `limit`."""
    if json.count(b"{") + json.count(b"[") <= limit or _depth(json) <= limit:
        return json
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(json):
        if token[1] and (depth := depth + 1) == limit + 1:
            kept += [json[start : token.start()], msgspec.json.encode(TOO_DEEP)]
        elif token[2] and (depth := depth - 1) == limit:
            start = token.end()
    return b"".join([*kept, json[start:]]) if depth == 0 else b""


def _depth(json: bytes) -> int:
    unescaped = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    outside_strings = b"".join(structure.split(b'"')[::2])
    return max(accumulate(memoryview(outside_strings).cast("b")), default=0)
