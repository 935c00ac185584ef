"""Finding objects whose namespace is gone."""

from dataclasses import dataclass, field

from tenure.admin.content import Item, get_or_none, list_content
from tenure.kube.client import Client
from tenure.kube.listwatch import Selection, pages
from tenure.kube.resources import NAMESPACES, Object, Resource
from tenure.kube.survey import Survey

# Marks a namespace that a repair re-created, only to delete its orphans properly.
REPAIR_LABEL = "tenure.dev/orphan-repair"


@dataclass
class Scan:
    """The result of a search for orphans. `resources` were searched, and `gaps` name failures."""

    orphans: list[Item]
    # Namespaces that an earlier repair re-created, and that are not gone yet.
    unfinished: list[str]
    resources: list[Resource]
    gaps: list[str]
    # What the unfinished namespaces hold.
    remaining: list[Item] = field(default_factory=list)

    @property
    def affected(self) -> list[Item]:
        return self.orphans + self.remaining

    @property
    def namespaces(self) -> list[str]:
        return sorted({item.namespace for item in self.orphans} | set(self.unfinished))


def is_under_repair(metadata: Object) -> bool:
    """The label's value is the namespace's name, so a copy under another name does not count."""
    return bool((metadata.get("labels") or {}).get(REPAIR_LABEL) == metadata["name"])


async def scan(client: Client, served: Survey) -> Scan:
    known, unfinished = set(), []
    async for page, _ in pages(client, Selection(NAMESPACES, metadata_only=True)):
        for metadata in (namespace["metadata"] for namespace in page):
            known.add(metadata["name"])
            if is_under_repair(metadata):
                unfinished.append(metadata["name"])
    suspects = await list_content(client, served.content, None, lambda name: name not in known)
    found = Scan([], unfinished, served.content, served.gaps + suspects.gaps)
    for namespace in dict.fromkeys(item.namespace for item in suspects.items):
        # Check again: the namespace may be new, or may have been emptied and deleted since.
        if await get_or_none(client, NAMESPACES, None, namespace):
            continue
        seen = {item.uid: item.resource for item in suspects.items if item.namespace == namespace}
        again = await list_content(client, set(seen.values()), namespace)
        found.orphans += (item for item in again.items if item.uid in seen)
        found.gaps += again.gaps
    for namespace in unfinished:
        content = await list_content(client, served.content, namespace)
        found.remaining += content.items
        found.gaps += content.gaps
    return found
