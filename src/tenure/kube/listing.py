"""Listing in pages, and following a collection through lists and watches."""

import asyncio
import random
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from tenure.kube.client import JSON, METADATA, METADATA_LIST, Client
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.resources import Object, Resource

PAGE_TIMEOUT = 60.0
FIRST_PAUSE, LONGEST_PAUSE = 0.2, 5.0


@dataclass(frozen=True)
class Selection:
    resource: Resource
    # None for every namespace.
    namespace: str | None = None
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False
    page_size: int = 500

    @property
    def path(self) -> str:
        return self.resource.path(self.namespace)

    @property
    def params(self) -> dict[str, str | int]:
        selectors = {"labelSelector": self.labels, "fieldSelector": self.fields}
        return {key: value for key, value in selectors.items() if value}

    def typed(self, obj: Object) -> Object:
        """List items have no kind, and metadata-only objects have the wrong one."""
        obj["apiVersion"], obj["kind"] = self.resource.api_version, self.resource.kind
        return obj


async def pages(client: Client, selection: Selection) -> AsyncIterator[tuple[list[Object], str]]:
    """Give each page of one consistent list, with the list's resourceVersion."""
    params = selection.params | {"limit": selection.page_size}
    accept = f"{METADATA_LIST},{JSON}" if selection.metadata_only else JSON
    while True:
        page = await client.request(
            "GET", selection.path, params=params, accept=accept, timeout=PAGE_TIMEOUT
        )
        metadata = page.get("metadata") or {}
        items = [selection.typed(item) for item in page.pop("items", None) or []]
        yield items, metadata.get("resourceVersion", "")
        if not metadata.get("continue"):
            return
        params["continue"] = metadata["continue"]


Change = (
    tuple[Literal["listing", "synced"], None]
    | tuple[Literal["listed", "changed", "deleted"], Object]
    | tuple[Literal["failed"], KubeError]
)


async def changes(client: Client, selection: Selection) -> AsyncIterator[Change]:
    """Follow a collection for ever.

    `listing` starts a full list, and `synced` says that the consumer is now up to date: whatever
    was not `listed` since the last `listing` is gone. After `failed`, it is behind until `synced`.
    """
    accept = f"{METADATA},{JSON}" if selection.metadata_only else JSON
    version, pause, behind = "", FIRST_PAUSE, True
    loop = asyncio.get_running_loop()
    while True:
        started_at, wait = loop.time(), FIRST_PAUSE
        try:
            if not version:
                yield "listing", None
                listed_at = ""
                async for items, listed_at in pages(client, selection):  # noqa: B007
                    for item in items:
                        yield "listed", item
                version, behind = listed_at, False
                yield "synced", None
            params = selection.params | {"resourceVersion": version, "allowWatchBookmarks": "true"}
            async with client.watch(selection.path, params=params, accept=accept) as events:
                if behind:
                    behind = False
                    yield "synced", None
                async for kind, obj in events:
                    version, pause = obj["metadata"]["resourceVersion"], FIRST_PAUSE
                    if kind == "DELETED":
                        yield "deleted", selection.typed(obj)
                    elif kind != "BOOKMARK":
                        yield "changed", selection.typed(obj)
        except KubeError as error:
            wait, pause = pause * random.uniform(0.5, 1), min(2 * pause, LONGEST_PAUSE)
            if isinstance(error, ApiError):
                wait = max(wait, min(error.retry_after or 0, 60))
                # Compacted away, a kind that was removed, or an etcd that went back in time.
                if error.status in (404, 410) or "Too large resource version" in error.message:
                    version = ""
            if not (isinstance(error, ApiError) and error.status == 410):
                behind, started_at = True, loop.time()
                yield "failed", error
        await asyncio.sleep(started_at + wait - loop.time())
