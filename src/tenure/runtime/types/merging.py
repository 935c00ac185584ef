"""What a write must keep: fields that the writer's copy hid, and what others wrote meanwhile.

These are pure functions on plain JSON values, in which ABSENT stands for a missing key.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from tenure.kube.resources import Object
from tenure.runtime.types.convert import to_plain, to_type

ABSENT: Any = object()

Path = tuple[str, ...]


class Clash(Exception):
    """Raised when two versions of the field at `path` cannot be combined."""

    def __init__(self, path: Path) -> None:
        super().__init__(".".join(path))


def seen_as(shape: Any, value: Any) -> Any:
    """What is left of `value` in the type `shape`. ABSENT if it does not fit."""
    try:
        return to_plain(to_type(value, shape))
    except (msgspec.ValidationError, TypeError):
        return ABSENT


def at(value: Any, path: Path) -> Any:
    for key in path:
        value = value.get(key, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def differences(old: Any, new: Any, path: Path = ()) -> Iterator[Path]:
    """The deepest fields that differ. A list counts as one field."""
    if old != new:
        sides: list[Any] = [{} if side is ABSENT else side for side in (old, new)]
        if all(isinstance(side, dict) for side in sides) and any(sides):
            for key in sides[0] | sides[1]:
                yield from differences(at(old, (key,)), at(new, (key,)), (*path, key))
        else:
            yield path


def restore(whole: Any, view: Any, edited: Any, path: Path = ()) -> Any:
    """Carry the edits that turned `view` into `edited` over to `whole`, which `view` is part of."""
    if edited == view:
        return whole
    if all(isinstance(each, dict) for each in (whole, view, edited)):
        restored = {}
        for key in whole | edited:
            stored, seen, wanted = (each.get(key, ABSENT) for each in (whole, view, edited))
            # An empty view shows nothing at any depth.
            if not view and isinstance(stored, dict) and isinstance(wanted, dict):
                seen = {}
            restored[key] = restore(stored, seen, wanted, (*path, key))
        return {key: value for key, value in restored.items() if value is not ABSENT}
    if all(isinstance(each, list) for each in (whole, view, edited)) and _hides(whole, view):
        return [_restore_item(whole, view, item, edited, path) for item in edited]
    return edited


def _hides(whole: Any, view: Any) -> bool:
    if isinstance(whole, dict) and isinstance(view, dict):
        return any(key not in view or _hides(whole[key], view[key]) for key in whole)
    return isinstance(whole, list) and isinstance(view, list) and any(map(_hides, whole, view))


def _restore_item(whole: list[Any], view: list[Any], item: Any, edited: list[Any], p: Path) -> Any:
    if view.count(item) == 1:
        return whole[view.index(item)]
    for key in ("name", "type"):
        if (keyed := _by(key, view)) and (name := at(item, (key,))) in map(str, keyed):
            return restore(whole[view.index(keyed[name])], keyed[name], item, p)
    # Every old item is still there, by name or unchanged, so this item is new.
    if item not in view and _all_kept(view, edited):
        return item
    # The item is either new or an edit of an old item, whose hidden fields it would need.
    raise Clash(p)


def _all_kept(view: list[Any], edited: list[Any]) -> bool:
    for key in ("name", "type"):
        if (old := _by(key, view)) and (new := _by(key, edited)):
            return old.keys() <= new.keys()
    return all(edited.count(each) >= view.count(each) for each in view)


def _by(key: str, items: Any) -> Object | None:
    """The items by `key`, if that tells them all apart."""
    if not isinstance(items, list) or not all(isinstance(at(i, (key,)), str) for i in items):
        return None
    keyed = {item[key]: item for item in items}
    return keyed if len(keyed) == len(items) else None


def merge(base: Any, ours: Any, theirs: Any, path: Path = ()) -> Any:
    """Combine two edits of `base`. Conditions are matched by type; other lists are one field."""
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    sides = [None if side is ABSENT else side for side in (base, ours, theirs)]
    if path[-1:] == ("conditions",):
        keyed = [_by("type", side or []) for side in sides]
        if None not in keyed:
            return list(merge(keyed[0], keyed[1], keyed[2], (*path, "type")).values())
    if not all(isinstance(side, dict | None) for side in sides):
        raise Clash(path)
    merged = {
        key: merge(at(base, (key,)), at(ours, (key,)), at(theirs, (key,)), (*path, key))
        for key in (sides[2] or {}) | (sides[1] or {})
    }
    return {key: value for key, value in merged.items() if value is not ABSENT}
