"""Noticing objects whose reconciles keep bringing one another about, and slowing them down."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from tenure.backoff import Backoff
from tenure.kube.resources import Object
from tenure.runtime.client.writes import Write
from tenure.runtime.types.merging import ABSENT, Path, differences

# A loop is this many reconciles in a row that change something, at most GAP seconds apart.
STREAK, GAP = 20, 1.0
PAUSES = Backoff(0.1, 30.0)
MOST_NAMED = 5
BOOKKEEPING = {("metadata", key) for key in ("resourceVersion", "generation", "managedFields")}
# What an object's own controller writes in answer to any change.
ECHO = ("status", "observedGeneration")


@dataclass(slots=True)
class _Streak:
    """One object's run of reconciles. It lapses unless the next one has started by `until`."""

    length: int = 0
    until: float = 0.0
    writes: list[Write] = field(default_factory=list)


class HotLoops:
    """One controller's streaks. A change that the reconciler had no part in ends a streak."""

    def __init__(self) -> None:
        self._streaks: OrderedDict[str, _Streak] = OrderedDict()

    def started(self, key: str, now: float) -> None:
        if (streak := self._streaks.get(key)) and streak.until < now:
            del self._streaks[key]
        elif streak:
            streak.until = float("inf")

    def finished(self, key: str, writes: list[Write], now: float) -> tuple[float, str]:
        """Return how long the object must rest, and once for each loop, what keeps changing."""
        streak = self._streaks.pop(key, None)
        while self._streaks and next(iter(self._streaks.values())).until < now:
            self._streaks.popitem(last=False)
        if not (writes := [write for write in writes if write.step]):
            return 0.0, ""
        streak = self._streaks[key] = streak or _Streak()
        streak.length += 1
        pause = PAUSES.after(streak.length - STREAK + 1) if streak.length >= STREAK else 0.0
        cause = what_changes(streak.writes, writes) if streak.length == STREAK else ""
        # Most streaks end at once, and their writes are not worth the memory.
        streak.until, streak.writes = now + pause + GAP, writes if streak.length > 1 else []
        return pause, cause

    def conflicted(self, key: str, retry_at: float) -> None:
        """A lost race is part of a fight with another controller, and so ends no streak."""
        if streak := self._streaks.get(key):
            streak.until = retry_at + GAP

    def ended_by(self, key: str, old: Object | None, new: Object | None) -> bool:
        """Take in a change that concerns `key`. Return whether it has ended a streak."""
        streak, obj = self._streaks.get(key), new or old
        if not (streak and streak.writes):
            return False
        writes = [write for write in streak.writes if obj and write.touches(obj)]
        changed = set(differences(old, new)) - BOOKKEEPING if old and new else ()
        replaced = any(write.method == "PUT" for write in writes)
        theirs = [path for path in changed if not any(_mentions(w.body, path) for w in writes)]
        # A replacement also removes what it leaves out, which its owner may then put back.
        if writes and all(path == ECHO or (replaced and path[0] != "spec") for path in theirs):
            return False
        del self._streaks[key]
        return True


def what_changes(before: list[Write], after: list[Write]) -> str:
    """Name the fields in which two rounds of writes differ. Values may be secret, and stay out."""
    earlier, found = {(write.method, write.path): write for write in before}, []
    for write in after:
        last = earlier.get((write.method, write.path))
        if write.method == "POST":
            found.append(f"another {write.resource.kind} is created each time")
        elif last and (paths := set(differences(_fields(last), _fields(write))) - BOOKKEEPING):
            named = ", ".join(sorted(".".join(path) for path in paths)[:MOST_NAMED])
            found.append(f"{named} of the {write.target} keeps changing")
    targets = ", ".join(dict.fromkeys(f"the {write.target}" for write in after))
    return "; ".join(found) or f"it writes the same to {targets} each time, and something undoes it"


def _fields(write: Write) -> Object:
    """What a write of any kind sets, as nested fields."""
    if not isinstance(write.body, list):
        return write.body or {}
    fields: Object = {}
    for step in write.body:
        *parents, last = step["path"].split("/")[1:] or [""]
        inner: Any = fields
        for parent in parents:
            below = inner.get(parent)
            inner[parent] = below = dict(below) if isinstance(below, dict) else {}
            inner = below
        inner[last] = step.get("value")
    return fields


def _mentions(body: Any, path: Path) -> bool:
    """Whether a patch of any kind touches the field at `path`."""
    if isinstance(body, list):
        pointer = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path) + "/"
        targets = [f"{step['path']}/" for step in body if step["op"] != "test"]
        return any(pointer.startswith(each) or each.startswith(pointer) for each in targets)
    for key in path:
        if not isinstance(body, dict):
            break
        body = body.get(key, ABSENT)
    return body is not ABSENT
