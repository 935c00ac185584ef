"""Who wrote an object's fields, and who may own the object. Pure functions on what was read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from tenure.errors import TenureError
from tenure.kube.objects import controller_of, owners_of
from tenure.kube.resources import Object
from tenure.runtime.types.merging import ABSENT, Path, at


@dataclass(frozen=True)
class Writer:
    """One controller's names in `managedFields`. The first release used the lock's name alone."""

    lock: str
    controller: str

    @property
    def prefix(self) -> str:
        """How the names of all this manager's controllers begin."""
        return self.lock[:80]

    @property
    def name(self) -> str:
        # The server allows 128 bytes.
        return f"{self.prefix}/{self.controller}".encode()[:128].decode(errors="ignore")

    def is_me(self, entry: Object) -> bool:
        return entry.get("manager") in (self.name, self.lock)

    def is_kin(self, entry: Object) -> bool:
        """Whether any controller of this manager wrote the entry."""
        return self.is_me(entry) or entry.get("manager", "").startswith(f"{self.prefix}/")

    def applied(self, obj: Object, *, legacy: bool = False) -> list[Object]:
        """Our apply entries, or with `legacy`, only those of the first release."""
        names = (self.lock,) if legacy else (self.lock, self.name)
        applied = (e for e in entries(obj) if e["operation"] == "Apply" and "subresource" not in e)
        return [entry for entry in applied if entry.get("manager") in names]


def entries(obj: Object) -> list[Object]:
    return obj["metadata"].get("managedFields") or []


def manages(obj: Object, path: Path, who: Callable[[Object], bool]) -> bool:
    """Whether a field manager that `who` accepts has written the field at `path`."""
    steps = ("fieldsV1", *(f"f:{key}" for key in path))
    return any(who(entry) and at(entry, steps) is not ABSENT for entry in entries(obj))


def omitted(fields: Object, whole: Any, body: Any, path: Path = ()) -> Iterator[Path]:
    """Those of the managed `fields` that `whole` has and `body` lacks."""
    for step, below in fields.items():
        if step != "." and (kept := follow(whole, step)) is not ABSENT:
            if (sent := follow(body, step)) is ABSENT:
                yield (*path, step[2:])
            else:
                yield from omitted(below, kept, sent, (*path, step[2:]))


def follow(value: Any, step: str) -> Any:
    """Take one step of a path in managedFields."""
    if step.startswith("k:") and isinstance(value, list):
        key = msgspec.json.decode(step[2:]).items()
        matching = (item for item in value if all(item.get(k, v) == v for k, v in key))
        return next(matching, ABSENT)
    return at(value, (step[2:],))


def reference_to(uid: str, child: Object) -> Object | None:
    return next((each for each in owners_of(child) if each["uid"] == uid), None)


def check_claim(what: str, child: Object, uid: str, writer: Writer, *, adopt: bool) -> None:
    """Refuse to make the owner with `uid` the controller of an object that is somebody else's."""
    if (other := controller_of(child)) and other["uid"] != uid:
        raise TenureError(
            f"{what} belongs to the {other['kind']} {other['name']} (uid {other['uid']}); "
            "give the child another name, or remove that owner reference"
        )
    if not (adopt or reference_to(uid, child) or _made_by(writer, child)):
        raise TenureError(
            f"{what} exists, and somebody else wrote it; give the child another name, or pass "
            "adopt=True to take it over and have it deleted with its owner"
        )


def _made_by(writer: Writer, child: Object) -> bool:
    """Whether this manager created `child`.

    The server does not record a creator. So a child counts as ours if we have written it, and no
    other writer's fields can date from its creation.
    """
    written = [entry for entry in entries(child) if "subresource" not in entry]
    ours = [entry for entry in written if writer.is_kin(entry)]
    others = [entry for entry in written if not writer.is_kin(entry)]
    if any(entry["operation"] == "Apply" for entry in ours):
        return all(e.get("time", "") > child["metadata"]["creationTimestamp"] for e in others)
    return bool(ours) and not others
