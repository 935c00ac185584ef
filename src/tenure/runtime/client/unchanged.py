"""Whether an apply would leave its object as it is. Pure functions, which say no when in doubt.

The server removes what the applier owned and no longer sends, and then sets what it sends. So
nothing changes if the applier owns exactly the fields of the body, and each has the body's value.
"""

from functools import lru_cache
from typing import Any

import msgspec

from tenure.kube.resources import Object

# These name the object, and nobody owns them.
NAMING = ("name", "namespace", "uid", "resourceVersion")


def would_change(body: Object, stored: Object, applied: Object) -> bool:
    """`applied` is the applier's entry in the `managedFields` of `stored`."""
    metadata = body["metadata"]
    if any(metadata[key] != stored["metadata"].get(key) for key in NAMING[2:] if key in metadata):
        return True
    fields = {key: value for key, value in body.items() if key not in ("apiVersion", "kind")}
    fields["metadata"] = {key: value for key, value in metadata.items() if key not in NAMING}
    same_version = applied.get("apiVersion") == body["apiVersion"]
    return not (same_version and _holds(applied.get("fieldsV1") or {}, fields, stored))


def _holds(owned: Object, sent: Any, stored: Any) -> bool:
    """Whether `owned` names exactly the parts of `sent`, and `stored` has their values."""
    count = len(owned) - ("." in owned)
    if not count:
        # A scalar, or a map or a list that is owned whole.
        return equal(sent, stored)
    if type(sent) is not type(stored) or not isinstance(sent, dict | list) or len(sent) != count:
        return False
    if isinstance(sent, dict):
        return all(
            (below := owned.get(f"f:{key}")) is not None
            and key in stored
            and _holds(below, value, stored[key])
            for key, value in sent.items()
        )
    places = {}
    for step, below in owned.items():
        if step != ".":
            ours, theirs = _indexes(sent, step), _indexes(stored, step)
            if len(ours) != 1 or len(theirs) != 1:
                return False
            if not _holds(below, sent[ours[0]], stored[theirs[0]]):
                return False
            places[ours[0]] = theirs[0]
    # An apply also puts its items in its own order.
    order = [place for _, place in sorted(places.items())]
    return len(order) == count and order == sorted(set(order))


def _indexes(items: list[Any], step: str) -> list[int]:
    """Where a list has the item that `step` names, by its value or by its keys."""
    wanted = _decoded(step)
    if step.startswith("v:"):
        return [index for index, item in enumerate(items) if equal(item, wanted)]
    # The server fills in a key's default, as it does for a port's protocol.
    return [
        index
        for index, item in enumerate(items)
        if isinstance(item, dict) and all(item.get(k, v) == v for k, v in wanted.items())
    ]


@lru_cache(1024)
def _decoded(step: str) -> Any:
    return msgspec.json.decode(step[2:])


def equal(one: Any, other: Any) -> bool:
    """Whether two values are the same in JSON, where true is not 1."""
    if one != other:
        return False
    if isinstance(one, dict):
        return all(equal(value, other[key]) for key, value in one.items())
    if isinstance(one, list):
        return all(map(equal, one, other))
    return isinstance(one, bool) == isinstance(other, bool)
