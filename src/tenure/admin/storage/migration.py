"""Rewriting stored objects in the current storage version and encryption key.

Each object gets an empty merge patch. The server applies it to the latest state, so no concurrent
edit can be lost, and stores the result only if its bytes or its key would differ.

The API does not show encryption keys. A finished object that a second patch rewrites, though
nobody has touched it, shows that the key has changed, and its resource then starts again.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from tenure.admin.content import some_of
from tenure.admin.storage.checkpoint import Checkpoint, Position
from tenure.admin.storage.pruning import Schemas, missing, read_schemas
from tenure.admin.storage.versions import Versions
from tenure.kube.client import JSON, MERGE_PATCH, METADATA, METADATA_LIST
from tenure.kube.errors import ApiError
from tenure.kube.objects import join_key
from tenure.kube.resources import Object, Resource
from tenure.kube.survey import Served
from tenure.kube.throttle import Throttle

PAGE, WORKERS, CONFLICTS, WITNESSES = 500, 32, 10, 32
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


@dataclass
class _Pass:
    """One resource's pass. With `versions`, it also relabels the objects' managed fields."""

    served: Served
    versions: Versions | None
    schemas: Schemas = field(default_factory=Schemas)
    # The value of `storage` when the pass began.
    began_with: str = ""
    counts: Counter[str] = field(default_factory=Counter)
    witnesses: dict[str, str] = field(default_factory=dict)
    # Whether the key or the CRD has changed since the pass began.
    outdated: bool = False

    @property
    def resource(self) -> Resource:
        return self.served.resource

    @property
    def storage(self) -> str:
        return f"{self.served.storage_hash} {self.schemas.revision}"


class Migration:
    """Rewrites one resource after another, counts the results and saves its progress.

    An object that would lose fields is an error, unless `erase` is set.
    """

    def __init__(
        self,
        api: Throttle,
        scope: MigrationRange,
        checkpoint: Checkpoint,
        report: Reporter,
        say: Callable[[str], None],
        *,
        erase: bool,
    ) -> None:
        # How many objects this run visited. `counts` also includes those of an interrupted run.
        self.visited = 0
        self._api = api
        self._scope = scope
        self._checkpoint = checkpoint
        self._report = report
        self._say = say
        self._erase = erase
        self._passes: dict[Served, _Pass] = {}

    @property
    def counts(self) -> Counter[str]:
        return sum((each.counts for each in self._passes.values()), Counter())

    @property
    def failed(self) -> list[Resource]:
        return [each.resource for each in self._passes.values() if each.counts[ERROR]]

    async def size(self, resource: Resource) -> int:
        """Estimate the number of objects. A failure gives 0, since `migrate` reports it."""
        try:
            page = await self._list(resource, {"limit": 1})
        except ApiError:
            return 0
        return len(page.get("items") or []) + int(page["metadata"].get("remainingItemCount") or 0)

    async def migrate(self, chosen: dict[Served, Versions | None]) -> None:
        """Rewrite the resources, and then again each one whose key or CRD changed meanwhile."""
        for served, versions in chosen.items():
            await self._migrate(_Pass(served, versions), resume=True)
        for run in list(self._passes.values()):
            if await self._outdated(run):
                self._say(f"{run.resource.name} starts again: its key or its CRD has changed")
                await self._migrate(run := _Pass(run.served, run.versions), resume=False)
                if run.outdated:
                    advice = "run this again once all API servers have the same configuration"
                    self._count(run, ERROR, {}, f"its key or its CRD keeps changing; {advice}")

    async def _migrate(self, run: _Pass, *, resume: bool) -> None:
        self._passes[run.served] = run
        try:
            run.schemas = await read_schemas(self._api, run.resource)
            run.began_with = run.storage
            position = await self._resumed(run) if resume else Position(run.storage)
            run.counts, run.witnesses = Counter(position.counts), dict(position.witnesses)
            if not position.done:
                await self._rewrite_pages(run, position.token)
        except ApiError as error:
            if error.status == 401:
                raise
            self._count(run, ERROR, {}, f"cannot be listed: {error}")

    async def _resumed(self, run: _Pass) -> Position:
        """Return the saved position, but only if a witness shows that its work still stands."""
        position = self._checkpoint.position(run.resource.name, run.storage)
        if not position.counts:
            return Position(run.storage)
        if (stale := await self._stale(position.witnesses)) is False:
            return position
        verb = "has" if stale else "may have"
        self._say(f"{run.resource.name} starts again: its key {verb} changed")
        return Position(run.storage)

    async def _outdated(self, run: _Pass) -> bool:
        if run.witnesses and not run.outdated:
            # The CRD comes first, since under a new schema a witness's patch could erase fields.
            run.schemas = await read_schemas(self._api, run.resource)
            run.outdated = run.storage != run.began_with or bool(await self._stale(run.witnesses))
        return run.outdated

    async def _stale(self, witnesses: dict[str, str]) -> bool | None:
        """Whether finished objects need another rewrite, or None if no witness can tell."""

        async def touch(path: str, version: str) -> str:
            answer = await self._patch(path, {"metadata": {"resourceVersion": version}})
            return str(answer["metadata"].get("resourceVersion"))

        for path, version in witnesses.items():
            try:
                if (rewritten := await touch(path, version)) == version:
                    return False
                # A webhook that changes the object at every write would look like a new key.
                if await touch(path, rewritten) == rewritten:
                    return True
            except ApiError as error:
                # A witness that was changed or deleted since says nothing of the others.
                if error.status == 401:
                    raise
        return None

    async def _rewrite_pages(self, run: _Pass, token: str) -> None:
        resource = run.resource
        fetching: asyncio.Task[Object] | None = asyncio.create_task(self._page(resource, token))
        try:
            while fetching:
                page = await fetching
                token = page["metadata"].get("continue", "")
                fetching = asyncio.create_task(self._page(resource, token)) if token else None
                await self._rewrite_all(run, page.pop("items", None) or [])
                if await self._outdated(run):
                    return
                # A later run must come back to a failed object, so no position past it is saved.
                if not run.counts[ERROR]:
                    done = Position(
                        run.began_with, token, not token, dict(run.counts), run.witnesses
                    )
                    self._checkpoint.save(resource.name, done)
        finally:
            # Collect a failed prefetch's exception, or asyncio would log it.
            if fetching and not fetching.cancel() and not fetching.cancelled():
                fetching.exception()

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

    async def _rewrite_all(self, run: _Pass, items: list[Object]) -> None:
        async def work(pending: Iterator[Object]) -> None:
            for metadata in pending:
                result, message = IGNORED, ""
                if self._scope.covers(metadata):
                    result, message = await self._rewrite(run, metadata)
                self._count(run, result, metadata, message)

        pending = (item["metadata"] for item in items)
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(WORKERS, len(items))):
                    workers.create_task(work(pending))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _rewrite(self, run: _Pass, metadata: Object) -> tuple[str, str]:
        resource, accept = run.resource, f"{METADATA},{JSON}"
        path = resource.path(metadata.get("namespace"), metadata["name"])
        for attempt in range(CONFLICTS):
            try:
                if attempt:
                    metadata = (await self._api.request("GET", path, accept=accept))["metadata"]
                patch, entries = {}, metadata.get("managedFields") or []
                mended, lost = run.schemas.dropped(entries)
                if not self._erase and (lost := lost or await self._unconverted(run, metadata)):
                    return ERROR, (
                        f"a rewrite would erase {some_of(lost, 5)}; put the fields back in the "
                        "CRD's schema, or add --erase-dropped-fields"
                    )
                if run.versions:
                    mended = run.versions.mended(mended)
                if mended != entries:
                    patch["metadata"] = {
                        "managedFields": mended,
                        "resourceVersion": metadata["resourceVersion"],
                    }
                answer = await self._patch(path, patch)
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
            version = answer["metadata"].get("resourceVersion")
            if not self._scope.confirm:
                return UNCHANGED, ""
            if version and len(run.witnesses) < WITNESSES:
                run.witnesses[path] = version
            return UNCHANGED if version == metadata.get("resourceVersion") else MIGRATED, ""
        return ERROR, "it kept changing; run the migration again"

    async def _unconverted(self, run: _Pass, metadata: Object) -> list[str]:
        """Return the fields that an old version shows, and the storage version would not keep.

        The answer to a dry run has been converted to the storage version and back.
        """
        lost: set[str] = set()
        for version in run.schemas.converted:
            old = replace(run.resource, version=version)
            path = old.path(metadata.get("namespace"), metadata["name"])
            before = await self._api.request("GET", path)
            patch = {"metadata": {"resourceVersion": before.pop("metadata")["resourceVersion"]}}
            after = await self._api.request(
                "PATCH", path, params={"dryRun": "All"}, body=patch, content_type=MERGE_PATCH
            )
            lost.update(missing(before, after))
        return sorted(lost)

    async def _patch(self, path: str, patch: Object) -> Object:
        return await self._api.request(
            "PATCH",
            path,
            params={} if self._scope.confirm else {"dryRun": "All"},
            body=patch,
            content_type=MERGE_PATCH,
            accept=f"{METADATA},{JSON}",
        )

    def _count(self, run: _Pass, result: str, metadata: Object, message: str) -> None:
        run.counts[result] += 1
        self.visited += 1
        self._report(result, run.resource, metadata, message)
