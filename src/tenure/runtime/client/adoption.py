"""Which fields change hands when an object is adopted. Pure functions on `managedFields`.

An apply removes a field only if nobody else owns it, so an earlier writer's claims must go.
"""

from collections.abc import Iterable, Iterator
from functools import reduce

from tenure.kube.objects import now
from tenure.kube.resources import Object
from tenure.runtime.client.ownership import Writer, entries, follow
from tenure.runtime.types.merging import ABSENT, Path

# Others rely on these, whoever first wrote them: an autoscaler owns no count until it changes it.
NOT_INHERITED = (("f:metadata",), ("f:status",), ("f:spec", "f:replicas"))


def handed_over(old: Object, body: Object, owner_uid: str, writer: Writer) -> list[Object]:
    """Return the managedFields with which `old` is ready for the first apply of `body`.

    We inherit the fields of the predecessor. Other writers keep theirs, except that a plain write
    gives up the fields that `body` sets too.
    """
    written = [entry for entry in entries(old) if "subresource" not in entry]
    others = [entry for entry in written if not writer.is_kin(entry)]
    predecessor = others[0] if len(written) == len(others) == 1 else _predecessor(others, body)
    inherited = {path for path in _paths(predecessor or {}) if _is_inherited(path)}

    def gives_up(entry: Object, path: Path) -> bool:
        if entry is predecessor:
            return path in inherited or _sets(body, path)
        return entry in others and entry["operation"] == "Update" and _sets(body, path)

    kept = [
        entry | {"fieldsV1": _tree(path for path in _paths(entry) if not gives_up(entry, path))}
        for entry in entries(old)
    ]
    # With no entry at all, the server would make up a writer that owns every field.
    reference = ("f:metadata", "f:ownerReferences", f'k:{{"uid":"{owner_uid}"}}')
    ours = {"manager": writer.name, "operation": "Apply", "time": now(), "fieldsType": "FieldsV1"}
    ours["apiVersion"] = (predecessor or body)["apiVersion"]
    return [
        *(entry for entry in kept if entry["fieldsV1"]),
        ours | {"fieldsV1": _tree([*inherited, reference])},
    ]


def _predecessor(others: list[Object], body: Object) -> Object | None:
    """The one writer who has done the job that `body` does. None if that is in doubt.

    The server records no creator. Of those who wrote a value that `body` sets, it is whoever began
    a top-level field such as `data`, and then whoever wrote the most such values.
    """

    def evidence(entry: Object) -> tuple[bool, int]:
        shared = [path for path in _paths(entry) if _sets(body, path)]
        values = sum(path[-1] != "." for path in shared)
        return bool(values) and any(path[1:] == (".",) for path in shared), values

    best = max(map(evidence, others), default=(False, 0))
    found = [entry for entry in others if evidence(entry) == best]
    return found[0] if best[1] and len(found) == 1 else None


def _is_inherited(path: Path) -> bool:
    return not any(path[: len(start)] == start for start in NOT_INHERITED)


def _sets(body: Object, path: Path) -> bool:
    return reduce(follow, (step for step in path if step != "."), body) is not ABSENT


def _paths(entry: Object) -> Iterator[Path]:
    """The fields that an entry owns. A last step of "." stands for a map or an item itself."""

    def walk(fields: Object, path: Path) -> Iterator[Path]:
        for step, below in fields.items():
            yield from walk(below, (*path, step)) if below else [(*path, step)]

    return walk(entry.get("fieldsV1") or {}, ())


def _tree(paths: Iterable[Path]) -> Object:
    fields: Object = {}
    for path in paths:
        node = fields
        for step in path:
            node = node.setdefault(step, {})
    return fields
