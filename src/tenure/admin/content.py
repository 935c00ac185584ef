"""Listing what namespaces hold. A resource that cannot be listed is a gap, and never empty."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tenure.kube.client import Client
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.listwatch import Selection, pages
from tenure.kube.resources import Object, Resource, plural_of
from tenure.kube.throttle import Throttle

AT_ONCE = 8


@dataclass(frozen=True)
class Item:
    """The metadata of one namespaced object. `deleted` is its deletionTimestamp, if any."""

    resource: Resource
    namespace: str
    name: str
    uid: str
    finalizers: tuple[str, ...]
    created: str
    deleted: str | None

    @property
    def path(self) -> str:
        return self.resource.path(self.namespace, self.name)

    def document(self) -> Object:
        return {
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "namespace": self.namespace,
            "name": self.name,
            "finalizers": list(self.finalizers),
        }

    def __str__(self) -> str:
        return f"{self.resource.name}/{self.name}"


@dataclass
class Content:
    """The objects that were listed, and a message for each resource that could not be listed."""

    items: list[Item] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


async def list_content(
    client: Client,
    resources: Iterable[Resource],
    namespace: str | None,
    keep: Callable[[str], bool] = lambda namespace: True,
) -> Content:
    """List the objects in `namespace`, or with None in every namespace that `keep` accepts."""
    content, slots = Content(), asyncio.Semaphore(AT_ONCE)

    async def listed(resource: Resource) -> list[Item]:
        found: list[Item] = []
        async for page, _ in pages(client, Selection(resource, namespace, metadata_only=True)):
            items = (_item(resource, obj["metadata"]) for obj in page)
            found += (item for item in items if keep(item.namespace))
        return found

    async def collect(resource: Resource) -> None:
        try:
            async with slots:
                found = await listed(resource)
            content.items += found
        except KubeError as error:
            content.gaps.append(f"cannot list {resource.name}: {error}")

    await asyncio.gather(*map(collect, resources))
    content.items.sort(key=lambda item: (item.namespace, item.resource.name, item.name))
    content.gaps.sort()
    return content


def item_of(obj: Object) -> Item:
    """Make an item of a saved object, whose fields may have any type."""
    group, _, version = str(obj.get("apiVersion") or "v1").rpartition("/")
    kind, metadata = str(obj["kind"]), obj["metadata"]
    text = {key: str(value) for key, value in metadata.items() if isinstance(value, str | int)}
    finalizers = metadata.get("finalizers")
    held = {"finalizers": list(map(str, finalizers))} if isinstance(finalizers, list) else {}
    return _item(Resource(group, version, plural_of(kind), kind), text | held)


def _item(resource: Resource, metadata: Object) -> Item:
    return Item(
        resource,
        metadata.get("namespace", ""),
        metadata["name"],
        metadata.get("uid", ""),
        tuple(metadata.get("finalizers") or ()),
        metadata.get("creationTimestamp") or "",
        metadata.get("deletionTimestamp"),
    )


def some_of(names: list[str], limit: int) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


async def get_or_none(
    client: Client | Throttle, resource: Resource, namespace: str | None, name: str
) -> Object | None:
    try:
        return await client.request("GET", resource.path(namespace, name))
    except ApiError as error:
        if error.is_missing(resource):
            return None
        raise
