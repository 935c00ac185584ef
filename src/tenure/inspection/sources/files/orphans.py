"""What saved lists show beyond their objects: which are complete, and whose namespace is gone."""

from dataclasses import dataclass, field

from tenure.admin.content import Item, item_of
from tenure.inspection.evidence import Evidence
from tenure.kube.resources import Object

# A list of namespaces that has both of these was not filtered.
ALWAYS_THERE = {"default", "kube-system"}


@dataclass
class Contents:
    """The namespaces and the namespaced objects in the lists under one path."""

    namespaces: set[str] = field(default_factory=set)
    # The creation time of the youngest namespace.
    youngest: str = ""
    items: list[Item] = field(default_factory=list)

    def add_list(self, evidence: Evidence, objects: list[Object], kinds: set[str]) -> None:
        evidence.listed |= {(kind, "") for kind in kinds}
        whole = [
            o for o in objects if isinstance(o.get("metadata"), dict) and "name" in o["metadata"]
        ]
        services = {o["metadata"].get("namespace") for o in whole if o["kind"] == "Service"}
        everywhere = services >= ALWAYS_THERE
        evidence.listed |= {("Service", None if everywhere else str(each)) for each in services}
        if not evidence.scope.obstacles:
            return
        for obj in whole:
            metadata = obj["metadata"]
            if obj["kind"] == "Namespace":
                self.namespaces.add(str(metadata["name"]))
                self.youngest = max(self.youngest, str(metadata.get("creationTimestamp") or ""))
            elif metadata.get("namespace") and obj["kind"] != "Event":
                self.items.append(item_of(obj))

    def orphans(self) -> list[Item]:
        """An object that is younger than every namespace may be in one made after the list."""
        found = [
            item
            for item in (self.items if self.namespaces >= ALWAYS_THERE else ())
            if item.namespace not in self.namespaces
            and (item.deleted or item.created <= self.youngest)
        ]
        return sorted(found, key=lambda item: item.namespace)
