"""The annotations in which an object keeps what its present version cannot show.

Whoever may write the object may write them too, so one that makes no sense is ignored.
"""

import hashlib
import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from tenure.kube.objects import annotations_of
from tenure.kube.resources import Object
from tenure.runtime.types.custom import UNCONVERTED
from tenure.runtime.types.merging import ABSENT, Clash, Path, at, differences, restore
from tenure.runtime.webhooks.nesting import Folds, depth
from tenure.runtime.webhooks.schemas import replaced

T = TypeVar("T")
PREFIX = "conversion.tenure.dev/"
ORIGINAL = f"{PREFIX}original"
SECTIONS = ("spec", "status")
# What the API server allows: the bytes of all annotations, and the depth of a review's object.
ROOM, SERVERS_DEPTH = 256 * 2**10, 9990


class Loss(msgspec.Struct):
    """A field that a round trip changes: its value `before`, and `after`. Either may be absent."""

    path: Path
    before: Any = msgspec.UNSET
    after: Any = msgspec.UNSET


class Original(msgspec.Struct):
    """An object that could not be converted: its version, and the sections that it had."""

    version: str
    sections: dict[str, Object]


def sections(obj: Object) -> Object:
    return {key: obj[key] for key in SECTIONS if key in obj}


def with_sections(obj: Object, given: Object) -> Object:
    return {key: each for key, each in obj.items() if key not in SECTIONS} | sections(given)


def annotated(obj: Object, annotations: dict[str, str]) -> Object:
    return dict(replaced(obj, ("metadata", "annotations"), annotations or ABSENT))


def own_annotations(obj: Object) -> dict[str, str]:
    return {key: each for key, each in annotations_of(obj).items() if key.startswith(PREFIX)}


def has_room(obj: Object) -> bool:
    return sum(len((key + each).encode()) for key, each in annotations_of(obj).items()) <= ROOM


def _read(obj: Object, key: str, shape: type[T], folds: Folds) -> T | None:
    text = annotations_of(obj).get(key, "").encode()
    # The server would refuse the whole answer for a number or a depth that it cannot decode.
    if text and depth(text) < SERVERS_DEPTH and not re.search(rb"[:,\[]\s*-?\d{300}", text):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(folds.fold(text), type=shape)
    return None


def _flag(version: str, path: Path) -> str:
    return f"{PREFIX}{version}.{hashlib.sha256(msgspec.json.encode(path)).hexdigest()[:10]}"


def losses(version: str, before: Object, after: Object, *, partial: bool) -> dict[str, str]:
    """Return the annotations that record how a round trip from `version` changed an object.

    Each field also gets an empty annotation. Server-side apply looks only at which fields a
    converted object has, so that is how it can drop one loss and keep the others.
    """
    found = []
    for path in differences(sections(before), sections(after)):
        old, new = (msgspec.UNSET if (v := at(o, path)) is ABSENT else v for o in (before, after))
        if not (partial and old is msgspec.UNSET):
            found.append(Loss(path, old, new))
    record = {PREFIX + version: msgspec.json.encode(found).decode()} if found or partial else {}
    return record | {_flag(version, each.path): "" for each in found}


def recovered(converted: Object, version: str, folds: Folds) -> Object:
    """Give back to an object in `version` what it lost on leaving it. An edit made since wins."""
    annotations = annotations_of(converted)
    for loss in _read(converted, PREFIX + version, list[Loss], folds) or ():
        before, after = (ABSENT if v is msgspec.UNSET else v for v in (loss.before, loss.after))
        if _flag(version, loss.path) not in annotations:
            before = ABSENT
        with suppress(Clash):
            value = restore(before, after, at(converted, loss.path))
            changed = replaced(converted, loss.path, value)
            if loss.path and all(isinstance(each, dict) for each in sections(changed).values()):
                converted = with_sections(converted, changed)
    return without_losses(converted, version)


def without_losses(obj: Object, version: str) -> Object:
    own = re.compile(rf"{re.escape(PREFIX + version)}(\..*)?")
    return annotated(obj, {k: v for k, v in annotations_of(obj).items() if not own.fullmatch(k)})


def packed(obj: Object, api_version: str, spec: Object, why: str, folds: Folds) -> Object:
    """Return a stand-in in `api_version`, which says `why` and has `obj` in an annotation."""
    original = msgspec.json.encode(Original(obj["apiVersion"], sections(obj)))
    marks = {UNCONVERTED: why, ORIGINAL: folds.unfold(original).decode()}
    empty = with_sections(obj, {"spec": spec}) | {"apiVersion": api_version}
    if has_room(whole := annotated(empty, annotations_of(obj) | marks)):
        return whole
    # With no sections, this copy is only good for reading.
    marks[ORIGINAL] = msgspec.json.encode(Original(obj["apiVersion"], {})).decode()
    return annotated(empty, marks)


def original_of(obj: Object, folds: Folds) -> Original | None:
    return _read(obj, ORIGINAL, Original, folds) if UNCONVERTED in annotations_of(obj) else None


def unmarked(obj: Object) -> Object:
    kept = {k: v for k, v in annotations_of(obj).items() if k not in (UNCONVERTED, ORIGINAL)}
    return annotated(obj, kept)
