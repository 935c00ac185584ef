"""Reading and writing the ConfigMaps, beside the lock, that hold a schedule's claims."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace

from tenure.election.core.layout import bucket_of
from tenure.errors import TenureError
from tenure.kube.client import APPLY_PATCH
from tenure.kube.errors import ApiError
from tenure.kube.resources import CONFIGMAPS, NAMESPACES, Object
from tenure.log import log
from tenure.manifests.objects import app_name, labels
from tenure.runtime.cache.store import Store
from tenure.runtime.client.call import Call, Target
from tenure.runtime.client.kube import Kube
from tenure.runtime.client.requests import Requests, conditional, version_of
from tenure.runtime.schedules import sheets
from tenure.runtime.schedules.claims import OFF, Claim
from tenure.runtime.schedules.sheets import FORMAT_LABEL, LABEL, LANDMARK, PAGES, Origin, Sheet

# How long the claims that came from another cluster wait for their objects to follow.
RESTORE_TIME = timedelta(days=1)
# How far the API server's clock may be ahead of this one.
SKEW = timedelta(minutes=1)


class Records:
    """One schedule's ConfigMaps, as one term has seen them. Each write is conditional."""

    def __init__(self, call: Call, *, paged: bool) -> None:
        self._access, self._name, self._paged = call.access, call.name, paged
        self._term = call.leading()
        self._labels = labels(app_name(call.access.name)) | {LABEL: call.name}
        # By page, or None for the head: the metadata as last seen, and the content.
        self._metadata: dict[int | None, Object] = {}
        self._sheets: dict[int | None, Sheet] = {}
        self._turns: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._cluster: str | None = None
        # By the object's key, the ConfigMaps of version 1.
        self._old: dict[str, list[Object]] | None = None

    @property
    def head(self) -> Object:
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": self._metadata[None]}

    async def change(
        self, key: str, born: datetime | None, how: Callable[[Claim | None, datetime], Claim]
    ) -> None:
        """Store what `how` makes of the claim of `key`, and of when its slots would begin.

        `born` is when the object was created. `how` is asked again after each conflict.
        """
        page, old, start = None, [], born
        if self._paged:
            head, page = await self._update(None), bucket_of(key, PAGES)
            if page not in head.pages:
                await self._update(page)
                await self._update(None, lambda head: replace(head, pages=head.pages | {page}))
            if head.converted:
                old = (await self._old_records()).get(key, [])
                if born and born <= head.converted + SKEW:
                    # It may have a record of version 1 that this role cannot read.
                    start = datetime.now(UTC)

        def edit(sheet: Sheet) -> Sheet:
            claim = how(sheet.claims.get(key), max(sheet.since, start or sheet.since))
            return replace(sheet, claims=sheet.claims | {key: claim})

        if old:
            # Nothing is claimed while a replica of version 1 could still go on from these.
            def carry(sheet: Sheet) -> Sheet:
                found = [sheet.claims.get(key), *(self._decode(each).claims[""] for each in old)]
                last = max(filter(None, found), key=lambda claim: claim.slot)
                return replace(sheet, claims=sheet.claims | {key: last})

            await self._update(page, carry)
            while old:
                await Kube(self._call()).delete(old[-1])
                old.pop()
        await self._update(page, edit)

    async def sweep(self, store: Store) -> None:
        """Drop the claims of objects that are gone, and pause those that are no longer watched."""
        head = await self._update(None, fresh=True)

        async def exists(key: str) -> bool:
            kube = Kube(self._call())
            namespace, _, name = key.rpartition("/")
            with suppress(ApiError):
                return bool(await kube.get(store.spec.resource, name, namespace))
            return True

        for page in head.pages:
            claims = (await self._update(page, fresh=True)).claims
            created = datetime.fromisoformat(self._metadata[page]["creationTimestamp"])
            patient = datetime.now(UTC) - created < RESTORE_TIME
            verdicts = {
                (key, claim): replace(claim, times=OFF) if await exists(key) else None
                for key, claim in claims.items()
                if key not in store.readable().entries and (claim.uid or not patient)
            }
            verdicts = {k: v for k, v in verdicts.items() if k[0] not in store.entries}

            def edit(sheet: Sheet, new: dict[tuple[str, Claim], Claim | None] = verdicts) -> Sheet:
                kept = {key: new.get((key, claim), claim) for key, claim in sheet.claims.items()}
                return replace(sheet, claims={key: claim for key, claim in kept.items() if claim})

            await self._update(page, edit)
        for key, old in (await self._old_records()).items() if head.converted else ():
            if old and key not in store.readable().entries and not await exists(key):
                for each in list(old):
                    await Kube(self._call()).delete(each)
                old.clear()

    async def _update(
        self,
        page: int | None,
        edit: Callable[[Sheet], Sheet] = lambda sheet: sheet,
        *,
        fresh: bool = False,
    ) -> Sheet:
        async with self._turns[page]:
            refusal: tuple[ApiError, str | None] | None = None
            while True:
                stored: Object | None
                if fresh or page not in self._sheets:
                    stored, sheet, sound = await self._read(page)
                else:
                    stored = {"metadata": self._metadata[page]}
                    sheet, sound = self._sheets[page], True
                if refusal and refusal[1] == version_of(stored):
                    raise refusal[0]
                if (new := edit(sheet)) != sheet or not sound:
                    # Until the answer has come, what is stored is unknown.
                    self._sheets.pop(page, None)
                    try:
                        stored = await self._write(page, new, stored)
                    except ApiError as error:
                        if error.status not in (404, 409, 422):
                            raise
                        refusal = error, version_of(stored)
                        continue
                assert stored
                self._metadata[page], self._sheets[page] = stored["metadata"], new
                return new

    async def _read(self, page: int | None) -> tuple[Object | None, Sheet, bool]:
        """Return the ConfigMap, what to go on from, and whether that is what it holds."""
        call, target = self._call(), self._target(page)
        if self._cluster is None:
            try:
                landmark = await Requests(call).send("GET", NAMESPACES.path(None, LANDMARK))
                self._cluster = landmark["metadata"]["uid"]
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                self._cluster = ""
        try:
            stored = await Requests(call).send("GET", target.path)
        except ApiError as error:
            if not error.is_missing(CONFIGMAPS):
                raise
            return None, await self._blank(page), False
        found, now = self._decode(stored), datetime.now(UTC)
        source = sheets.origin(stored, call.writer.name, self._cluster or "")
        sheet = sheets.trusted(found, source, now)
        if source is Origin.PUT_BACK:
            log.warning(f"the ConfigMap {target.key} is an older copy; no slot runs again for it")
        if self._paged and page is None:
            if "" in sheet.claims:
                sheet = Sheet(now, converted=now)
            elif source is Origin.PUT_BACK:
                sheet = replace(sheet, pages=frozenset(range(PAGES)))
        elif not self._paged and "" not in sheet.claims:
            sheet = Sheet(now)
        return stored, sheet, sheet == found and source is Origin.WRITTEN

    async def _blank(self, page: int | None) -> Sheet:
        """Return the content of a missing ConfigMap. If it was deleted, slots may have run."""
        if page is not None:
            head = await self._update(None, fresh=True)
            if page not in head.pages and page not in self._metadata:
                return Sheet(head.since)
        lost_head = self._paged and page is None and None in self._metadata
        return Sheet(datetime.now(UTC), pages=frozenset(range(PAGES) if lost_head else ()))

    async def _write(self, page: int | None, sheet: Sheet, old: Object | None) -> Object:
        target, data = self._target(page), sheets.encode(sheet) | {"cluster": self._cluster}
        if old:
            data["home"] = old["metadata"]["uid"]
        metadata = {"name": target.name, "labels": self._labels | {FORMAT_LABEL: "2"}}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        # An apply can create, and unlike a POST, RBAC can limit it by name.
        requests = Requests(self._call())
        stored = await requests.write_once(target, "PATCH", conditional(body, old), APPLY_PATCH)
        # Only now is there a uid for it to name.
        return stored if old else await self._write(page, sheet, stored)

    async def _old_records(self) -> dict[str, list[Object]]:
        async with self._turns["old"]:
            if self._old is None:
                selector = ",".join([*map("=".join, self._labels.items()), f"!{FORMAT_LABEL}"])
                found: list[Object] = []
                try:
                    kube = Kube(self._call())
                    found = await kube.list("configmaps", self._access.home, labels=selector)
                except ApiError as error:
                    if error.status != 403:
                        raise
                    head = await self._update(None)
                    if head.converted and datetime.now(UTC) - head.converted < RESTORE_TIME:
                        log.warning(
                            f"{self._name}: this role may not list the records that an earlier "
                            "release kept, so their objects begin with the next slot"
                        )
                self._old = {}
                for each in found:
                    if key := (each.get("data") or {}).get("object"):
                        self._old.setdefault(key, []).append(each)
            return self._old

    def _decode(self, stored: Object) -> Sheet:
        try:
            return sheets.decode(stored.get("data") or {})
        except msgspec.DecodeError as error:
            raise TenureError(
                f"the ConfigMap {self._access.home}/{stored['metadata']['name']} is no record of a "
                f"schedule ({error}); delete it, or give the schedule another name="
            ) from None

    def _call(self) -> Call:
        return Call(self._access, self._name, self._term, bookkeeping=True)

    def _target(self, page: int | None) -> Target:
        name = sheets.sheet_name(self._access.name, self._name, page)
        return Target(CONFIGMAPS, self._access.home, name)
