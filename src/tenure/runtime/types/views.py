"""How much of an object a copy shows, and carrying the copy's edits over to the whole."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.runtime.types.merging import ABSENT, Clash, at, differences, restore, seen_as

IDENTITY = ("apiVersion", "kind", "metadata")
# An object that was read as metadata alone says so in `metadata.selfLink`, which every copy of it
# keeps. The API server no longer fills in that field, and ignores it in a write.
METADATA_ONLY = "tenure.dev/metadata-only"


def bare(obj: Object) -> Object:
    return {key: obj[key] for key in IDENTITY}


def as_metadata(obj: Object) -> Object:
    """Return `obj` as a metadata-only cache shows it."""
    return bare(obj) | {"metadata": obj["metadata"] | {"selfLink": METADATA_ONLY}}


def is_metadata_only(obj: Object) -> bool:
    return bool(at(obj, ("metadata", "selfLink")) == METADATA_ONLY)


@dataclass(frozen=True)
class View:
    """What an object was read as: whole or as metadata alone, and as a mapping or as a type."""

    type: Any = None
    metadata_only: bool = False

    def of(self, whole: Object) -> Object:
        """Return what a copy showed of `whole`, before any edit."""
        shown = bare(whole) if self.metadata_only else whole
        shown = seen_as(self.type, shown) if self.type else shown
        return {} if shown is ABSENT else shown

    def restore(self, whole: Object, edited: Object) -> Object:
        """Return `whole` with the edits of its copy. Nothing that the copy hid is erased."""
        shown = self.of(whole)
        if not self.metadata_only:
            return dict(restore(whole, shown, edited))
        metadata = restore(whole["metadata"], shown.get("metadata", {}), edited["metadata"])
        restored = whole | {"metadata": metadata}
        for path in differences(shown, edited):
            if path[0] not in IDENTITY and (value := at(edited, path)) is not ABSENT:
                restored = _added(restored, path, value, path)
        return restored


WHOLE = View()


def _added(stored: Any, path: tuple[str, ...], value: Any, whole_path: tuple[str, ...]) -> Any:
    """Set a field that the copy did not show. An empty map is how `setdefault` begins."""
    if path:
        below = _added(at(stored, path[:1]), path[1:], value, whole_path)
        return (stored if isinstance(stored, dict) else {}) | {path[0]: below}
    if isinstance(stored, list) and stored and value and stored != value:
        raise Clash(whole_path)
    return stored if value in ({}, []) and stored is not ABSENT else value


def agreed(views: Collection[View], result: Callable[[View], Any]) -> Any:
    """Return the result that holds whichever of `views` a copy was read as, or refuse the write."""
    advice = "use ctx.kube.patch, or edit what ctx.kube.fresh returns"
    try:
        first, *others = map(result, views)
    except Clash as clash:
        raise TenureError(
            f"this copy does not show all of {clash}, which the write would erase; {advice}"
        ) from None
    for other in others:
        if path := next(differences(first, other), None):
            raise TenureError(
                f"this copy may have been read without {'.'.join(path)}, which the write would "
                f"erase; {advice}"
            )
    return first
