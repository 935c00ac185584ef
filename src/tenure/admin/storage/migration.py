"""Rewriting stored objects in the current storage version and encryption key.

Each object gets an empty merge patch. The server applies it to the latest state, so no concurrent
edit can be lost, and stores the result only if its bytes or its key would differ.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tenure.admin.storage.checkpoint import Checkpoint
from tenure.admin.storage.versions import Versions
from tenure.kube.client import JSON, MERGE_PATCH, METADATA, METADATA_LIST
from tenure.kube.errors import ApiError
from tenure.kube.objects import join_key
from tenure.kube.resources import Object, Resource
from tenure.kube.survey import Served
from tenure.kube.throttle import Throttle

PAGE, WORKERS, CONFLICTS = 500, 32, 10
ERROR, IGNORED, UNCHANGED, MIGRATED = "errors", "ignored", "unchanged", "migrated"

# Called with the result, the resource, the object's metadata (empty for a list) and a message.
Reporter = Callable[[str, Resource, Object, str], None]


@dataclass(frozen=True)
class MigrationRange:
    """Which objects a migration covers, and whether it writes.

    A checkpoint's file name hashes these fields, so their names and order must not change.
    """

    namespace: str | None
    from_key: str
    to_key: str
    confirm: bool

    def covers(self, metadata: Object) -> bool:
        key = join_key(metadata.get("namespace"), metadata["name"])
        return self.from_key <= key and (not self.to_key or key < self.to_key)


class Migration:
    """Rewrites one resource after another, counts the results and saves its progress."""

    def __init__(
        self, api: Throttle, scope: MigrationRange, checkpoint: Checkpoint, report: Reporter
    ) -> None:
        self.counts: Counter[str] = Counter()
        # How many objects this run visited. `counts` also includes those of an interrupted run.
        self.visited = 0
        self.failed: list[Resource] = []
        self._api = api
        self._scope = scope
        self._checkpoint = checkpoint
        self._report = report

    async def size(self, resource: Resource) -> int:
        """Estimate the number of objects. A failure gives 0, since `migrate` reports it."""
        try:
            page = await self._list(resource, {"limit": 1})
        except ApiError:
            return 0
        return len(page.get("items") or []) + int(page["metadata"].get("remainingItemCount") or 0)

    async def migrate(self, served: Served, versions: Versions | None) -> None:
        """Rewrite one resource's objects. With `versions`, also relabel their managed fields."""
        resource = served.resource
        storage = f"{served.storage_hash} {versions.revision if versions else ''}"
        position = self._checkpoint.position(resource.name, storage)
        counts = Counter(position.counts)
        self.counts += counts
        if position.done:
            return
        fetching: asyncio.Task[Object] | None = asyncio.create_task(
            self._page(resource, position.token)
        )
        try:
            while fetching:
                page = await fetching
                token = page["metadata"].get("continue", "")
                fetching = asyncio.create_task(self._page(resource, token)) if token else None
                await self._rewrite_all(resource, page.pop("items", None) or [], versions, counts)
                # A later run must come back to a failed object, so no position past it is saved.
                if not counts[ERROR]:
                    self._checkpoint.save(resource.name, storage, token, counts)
        except ApiError as error:
            if error.status == 401:
                raise
            self._count(counts, ERROR, resource, {}, f"cannot be listed: {error}")
        finally:
            # Collect a failed prefetch's exception, or asyncio would log it.
            if fetching and not fetching.cancel() and not fetching.cancelled():
                fetching.exception()
        if counts[ERROR]:
            self.failed.append(resource)

    async def _page(self, resource: Resource, token: str) -> Object:
        while True:
            try:
                return await self._list(resource, {"limit": PAGE, "continue": token})
            except ApiError as error:
                if error.status != 410 or not token:
                    raise
                # The 410's token resumes at the same key. Objects written since need no rewrite.
                token = (error.body.get("metadata") or {}).get("continue", "")

    async def _list(self, resource: Resource, params: dict[str, str | int]) -> Object:
        path, accept = resource.path(self._scope.namespace), f"{METADATA_LIST},{JSON}"
        return await self._api.request("GET", path, params=params, accept=accept, timeout=120)

    async def _rewrite_all(
        self,
        resource: Resource,
        items: list[Object],
        versions: Versions | None,
        counts: Counter[str],
    ) -> None:
        async def work(pending: Iterator[Object]) -> None:
            for metadata in pending:
                result, message = IGNORED, ""
                if self._scope.covers(metadata):
                    result, message = await self._rewrite(resource, metadata, versions)
                self._count(counts, result, resource, metadata, message)

        pending = (item["metadata"] for item in items)
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(WORKERS, len(items))):
                    workers.create_task(work(pending))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _rewrite(
        self, resource: Resource, metadata: Object, versions: Versions | None
    ) -> tuple[str, str]:
        path = resource.path(metadata.get("namespace"), metadata["name"])
        accept = f"{METADATA},{JSON}"
        params = {} if self._scope.confirm else {"dryRun": "All"}
        for attempt in range(CONFLICTS):
            try:
                if attempt:
                    metadata = (await self._api.request("GET", path, accept=accept))["metadata"]
                patch, entries = {}, metadata.get("managedFields") or []
                if versions and (mended := versions.mended(entries)) != entries:
                    patch["metadata"] = {
                        "managedFields": mended,
                        "resourceVersion": metadata["resourceVersion"],
                    }
                answer = await self._api.request(
                    "PATCH",
                    path,
                    params=params,
                    body=patch,
                    content_type=MERGE_PATCH,
                    accept=accept,
                )
            except ApiError as error:
                # Every other object would fail alike, so the run stops and keeps its checkpoint.
                if error.status == 401:
                    raise
                if error.is_conflict(resource):
                    continue
                if error.is_missing(resource):
                    return UNCHANGED, ""
                if error.status == 404 and error.details.get("kind") == "namespaces":
                    return ERROR, f"{error.message}; it is an orphan: run tenure orphans --repair"
                return ERROR, error.message
            rewritten = answer["metadata"].get("resourceVersion") != metadata.get("resourceVersion")
            return MIGRATED if rewritten and self._scope.confirm else UNCHANGED, ""
        return ERROR, "it kept changing; run the migration again"

    def _count(
        self, counts: Counter[str], result: str, resource: Resource, metadata: Object, message: str
    ) -> None:
        counts[result] += 1
        self.counts[result] += 1
        self.visited += 1
        self._report(result, resource, metadata, message)
