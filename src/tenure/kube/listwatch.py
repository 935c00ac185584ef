"""Listing in pages, and following a collection through lists and watches."""

import asyncio
import random
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Literal

from tenure.backoff import Backoff
from tenure.kube.client import JSON, METADATA, METADATA_LIST, Client
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.objects import owners_of
from tenure.kube.resources import Object, Resource

PAGE_TIMEOUT = 60.0
# A page is in memory several times over while it is decoded, so large objects get shorter pages.
PAGE_BYTES = 16 * 2**20
BACKOFF = Backoff(0.2, 5.0, jitter=0.5)
# A watch can be accepted and then fail at once. After such a watch, the next must last this long.
PROBATION = 1.0
# Behind a proxy that keeps dead connections open, only a watch that fails to end shows the fault.
LIVELY_SECONDS = (8, 11)


@dataclass(frozen=True)
class Selection:
    """The objects of one resource that a list or a watch covers."""

    resource: Resource
    # None for every namespace.
    namespace: str | None = None
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False
    page_size: int = 500
    # The group and kind of an owner, for only the objects that have one. No server selects by it.
    owned_by: tuple[str, str] | None = None

    def keeps(self, obj: Object) -> bool:
        return not self.owned_by or any(
            (owner["apiVersion"].rpartition("/")[0], owner["kind"]) == self.owned_by
            for owner in owners_of(obj)
        )

    @property
    def path(self) -> str:
        return self.resource.path(self.namespace)

    @property
    def params(self) -> dict[str, str | int]:
        selectors = {"labelSelector": self.labels, "fieldSelector": self.fields}
        return {key: value for key, value in selectors.items() if value}

    def typed(self, obj: Object) -> Object:
        """Set the object's kind: a list's items have none, and metadata-only objects another."""
        obj["apiVersion"], obj["kind"] = self.resource.api_version, self.resource.kind
        return obj


async def pages(
    client: Client, selection: Selection, *, raw: bool = False
) -> AsyncIterator[tuple[list[Object], str]]:
    """Give each page of one consistent list, with the list's resourceVersion."""
    params, limit = selection.params, selection.page_size
    accept = f"{METADATA_LIST},{JSON}" if selection.metadata_only else JSON
    while True:
        query, most = params | {"limit": limit}, PAGE_BYTES if limit > 1 else inf
        page, size = await client.read_page(selection.path, query, accept, PAGE_TIMEOUT, most, raw)
        if page is None:
            limit = max(limit // 16, 1)
            continue
        limit = max(1, min(limit * PAGE_BYTES // (2 * size), 4 * limit, selection.page_size))
        metadata = page.get("metadata") or {}
        items = filter(selection.keeps, page.pop("items", None) or [])
        yield list(map(selection.typed, items)), metadata.get("resourceVersion", "")
        if not metadata.get("continue"):
            return
        params["continue"] = metadata["continue"]


Events = AsyncIterator[tuple[str, Object]]
Change = (
    tuple[Literal["listing"], None]
    | tuple[Literal["synced", "bookmark"], str]
    | tuple[Literal["listed", "changed", "deleted"], Object]
    | tuple[Literal["failed"], KubeError]
)


async def changes(
    client: Client,
    selection: Selection,
    on_watching: Callable[[bool], None] = lambda _: None,
    *,
    lively: bool = False,
    raw: bool = False,
) -> AsyncGenerator[Change]:
    """Follow a collection for ever.

    `listing` starts a full list, and `synced` gives the version that the consumer has now reached:
    whatever was not `listed` since the last `listing` is gone. After `failed`, the consumer is
    behind until `synced`.
    `on_watching` hears of the short gaps in which a watch that ended without a failure is reopened.
    A `lively` watch is renewed every few seconds, so that a dead one shows. It gives bookmarks,
    at least one for each renewal.
    With `raw`, only the metadata of each object is decoded.
    """
    accept = f"{METADATA},{JSON}" if selection.metadata_only else JSON
    version, failures, behind, restores = "", 0, True, 0
    loop, failed_at_once = asyncio.get_running_loop(), False
    while True:
        started_at, wait, opened_at = loop.time(), BACKOFF.first, -inf
        try:
            if restores != client.servers.restores or (
                version and behind and await _went_back(client, selection, version)
            ):
                version, restores = "", client.servers.restores
            if not version:
                yield "listing", None
                listed_at = ""
                async for items, listed_at in pages(client, selection, raw=raw):  # noqa: B007
                    for item in items:
                        yield "listed", item
                version, behind = listed_at, False
                yield "synced", version
            params = selection.params | {"resourceVersion": version, "allowWatchBookmarks": "true"}
            params |= {"timeoutSeconds": random.randint(*LIVELY_SECONDS)} if lively else {}
            async with AsyncExitStack() as stack:
                watch = client.watch(selection.path, params=params, accept=accept, raw=raw)
                events, opened_at = await stack.enter_async_context(watch), loop.time()
                if failed_at_once:
                    events = await stack.enter_async_context(_proven(events))
                    failed_at_once = False
                if restores != client.servers.restores:
                    continue
                if behind:
                    behind = False
                    yield "synced", version
                on_watching(True)
                async for kind, obj in events:
                    version, failures, opened_at = obj["metadata"]["resourceVersion"], 0, -inf
                    if kind == "DELETED" or (kind != "BOOKMARK" and not selection.keeps(obj)):
                        yield "deleted", selection.typed(obj)
                    elif kind != "BOOKMARK":
                        yield "changed", selection.typed(obj)
                    elif lively:
                        yield "bookmark", version
            if lively:
                yield "bookmark", version
            on_watching(False)
        except KubeError as error:
            wait = BACKOFF.after(failures := failures + 1)
            if isinstance(error, ApiError):
                wait = max(wait, min(error.retry_after or 0, 60))
                # Compacted away, a kind that was removed, or an etcd that went back in time.
                if error.status in (404, 410) or "Too large resource version" in error.message:
                    version = ""
            if isinstance(error, ApiError) and error.status == 410:
                on_watching(False)
            else:
                behind, started_at = True, loop.time()
                failed_at_once |= started_at < opened_at + PROBATION
                yield "failed", error
        await asyncio.sleep(started_at + wait - loop.time())


# How a cache follows its objects.
lively_changes = partial(changes, lively=True, raw=True)


@asynccontextmanager
async def _proven(events: Events) -> AsyncIterator[Events]:
    """Give the same events, once the watch has delivered one or has lasted for its probation."""
    first = asyncio.ensure_future(anext(events, None))

    async def all_events() -> Events:
        if event := await first:
            yield event
        async for event in events:
            yield event

    try:
        await asyncio.wait([first], timeout=PROBATION)
        if first.done():
            first.result()
        yield all_events()
    finally:
        first.cancel()
        await asyncio.gather(first, return_exceptions=True)


async def _went_back(client: Client, selection: Selection, version: str) -> bool:
    """Whether etcd is now behind `version`. A watch from there would be accepted, and be silent."""
    # Without its labels, which could make the server read everything in search of one match.
    params = replace(selection, labels="").params | {"limit": 1}
    page = await client.request(
        "GET", selection.path, params=params, accept=f"{METADATA_LIST},{JSON}"
    )
    current = str(page.get("metadata", {}).get("resourceVersion"))
    return current.isdecimal() and version.isdecimal() and int(current) < int(version)
