"""The writes of one reconcile, and which versions of its object they account for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from tenure.kube.client import APPLY_PATCH
from tenure.kube.resources import Object, Resource
from tenure.runtime.client.ownership import Writer, explains, mentions
from tenure.runtime.types.merging import bare


@dataclass(slots=True)
class Write:
    """A write that succeeded. `name` is that of the object, even if the server chose it."""

    resource: Resource
    name: str
    method: str
    path: str
    content_type: str
    body: Any
    # Whether it has changed an object that some cache follows.
    changed: bool = True
    # The answer, if the write went to the object being reconciled.
    subject: bytes | None = None

    @property
    def target(self) -> str:
        return f"{self.resource.kind} {self.name}"

    def touches(self, obj: Object) -> bool:
        if obj["kind"] != self.resource.kind:
            return False
        return self.method == "POST" or obj["metadata"]["name"] == self.name

    @property
    def precondition(self) -> str | None:
        """The version that the write was conditional on."""
        if isinstance(self.body, dict):
            return (self.body.get("metadata") or {}).get("resourceVersion")
        pinned = (step for step in self.body if step["path"] == "/metadata/resourceVersion")
        return next((step.get("value") for step in pinned), None)


def own_versions(
    writes: list[Write], before: bytes, writer: Writer, *, metadata_only: bool, status_only: bool
) -> Iterator[int]:
    """The versions that `writes` gave the reconciled object, until another's change got in.

    `before` is the JSON of the object as the reconciler received it. With `status_only`, a write
    that changes anything but the status ends the run too.
    """
    old: Object | None = None
    for write in writes:
        if not write.subject:
            continue
        old, new, body = (
            old or msgspec.json.decode(before),
            msgspec.json.decode(write.subject),
            write.body,
        )
        was, now = old["metadata"], new["metadata"]
        if now["resourceVersion"] == was["resourceVersion"]:
            continue
        if status_only and not write.path.endswith(f"/{write.name}/status"):
            return
        if write.precondition or write.method == "PUT":
            ours = write.precondition in (None, was["resourceVersion"])
        else:
            shown, applied = bare(new) if metadata_only else new, write.content_type == APPLY_PATCH
            ours = explains(body, old, shown, writer, applied=applied)
            # With metadata alone, only the generation shows that the spec has changed.
            if metadata_only and was.get("generation") != now.get("generation"):
                ours = ours and mentions(body, ("spec",))
        if not ours:
            return
        old, metadata_only = new, False
        yield int(now["resourceVersion"])
