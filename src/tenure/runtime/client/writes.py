"""A write that succeeded, and the change that it made."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from tenure.kube.resources import Object, Resource


class Step(NamedTuple):
    """One change of an object, from one version to the next. A missing object has no version."""

    uid: str
    before: str | None
    after: str | None

    @classmethod
    def between(cls, old: Object | None, new: Object | None) -> "Step":
        was, now = (old or {}).get("metadata", {}), (new or {}).get("metadata", {})
        return cls((now or was)["uid"], was.get("resourceVersion"), now.get("resourceVersion"))


@dataclass(slots=True)
class Write:
    """What was sent. `name` is that of the object, even if the server chose it."""

    resource: Resource
    name: str
    method: str
    path: str
    body: Any
    # None unless it has changed an object that some cache follows.
    step: Step | None

    @property
    def target(self) -> str:
        return f"{self.resource.kind} {self.name}"

    @property
    def is_of_status(self) -> bool:
        """Whether only the status was written, be that with or without a subresource."""
        steps = self.body if isinstance(self.body, list) else []
        paths = {step.get("path") for step in steps if step.get("op") in ("add", "replace")}
        plain = all(step.get("op") in ("add", "replace", "test") for step in steps)
        alone = plain and paths - {"/metadata/resourceVersion"} == {"/status"}
        return alone or self.path.endswith(f"/{self.name}/status")

    def touches(self, obj: Object) -> bool:
        if obj["kind"] != self.resource.kind:
            return False
        return self.method == "POST" or obj["metadata"]["name"] == self.name
