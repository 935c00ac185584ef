"""Reading, writing and watching one object of a lock. Nothing is cached here."""

import re
from typing import TypeVar

import msgspec

from tenure.election.core.actions import Accept, Write
from tenure.election.core.past import Change
from tenure.election.core.peering import LONGEST_ROSTER
from tenure.election.core.record import ABSENT, Handover, Peer, Snapshot, TermAnnotation
from tenure.election.lock.formats import Format, annotate, annotations_of
from tenure.kube.client import Client
from tenure.kube.errors import ApiError, KubeError, Unreachable
from tenure.kube.resources import LEASES, Object

MARK = "tenure.dev/term"
HANDOVER = "tenure.dev/handover"
ROSTER = "tenure.dev/peers"
# Also what the API server calls a writer that names no manager and has our User-Agent.
FIELD_MANAGER = "tenure"
# How a watch cache's 410 names the oldest version from which it can start a watch.
OLDEST = re.compile(r"too old resource version: \d+ \((\d{1,19})\)")
RECALL_ATTEMPTS = 5

T = TypeVar("T")


class LockObject:
    """One Lease, ConfigMap or Endpoints object, and the requests that an election sends to it."""

    def __init__(self, client: Client, form: Format, namespace: str, name: str) -> None:
        self.client = client
        self.resource = form.resource
        self.namespace = namespace
        self.name = name
        self._format = form
        self._path = self.resource.path(namespace, name)

    async def read(self, timeout: float) -> Snapshot:
        try:
            body = await self.client.request("GET", self._path, timeout=timeout, prompt=True)
            return self.decode(body)
        except ApiError as error:
            if error.is_missing(self.resource):
                return ABSENT
            raise

    async def changes_until(self, version: int, timeout: float) -> list[Change]:
        """Every change that the API server remembers, up to the one that made `version`."""
        start = 1
        for attempt in range(RECALL_ATTEMPTS):
            try:
                return await self._replay(start, version, timeout)
            except ApiError as error:
                if error.status != 410 or not (oldest := OLDEST.search(error.message)):
                    raise
                if (kept := int(oldest[1])) >= version:
                    break
                # A busy server forgets while we ask, so aim ahead by what it forgot last time.
                start = kept + (min(2 * (kept - start), (version - kept) // 2) if attempt else 0)
        raise KubeError("the API server no longer remembers them")

    async def _replay(self, start: int, version: int, timeout: float) -> list[Change]:
        params = {"resourceVersion": str(start), "fieldSelector": f"metadata.name={self.name}"}
        path, changes = self.resource.path(self.namespace), []
        async with self.client.watch(path, params=params, timeout=timeout) as events:
            async for kind, body in events:
                changes.append((kind, state := self.decode(body)))
                if state.version >= version:
                    return changes
        raise Unreachable("the watch ended early")

    async def namesakes(self, timeout: float) -> dict[str, Snapshot]:
        """The objects of this name, by namespace. RBAC can limit such a list to the name."""
        params = {"fieldSelector": f"metadata.name={self.name}"}
        found = await self.client.request(
            "GET", self.resource.path(None), params=params, timeout=timeout, prompt=True
        )
        return {
            each["metadata"]["namespace"]: self.decode(each) for each in found.get("items") or ()
        }

    async def write(self, write: Write | Accept, timeout: float) -> Snapshot:
        """The base's uid and resourceVersion go with the body, and make the write conditional."""
        body = write.base.body or {"metadata": {"name": self.name, "namespace": self.namespace}}
        if isinstance(write, Write):
            body = annotate(self._format.encode(body, write.record), MARK, write.term)
        body = annotate(annotate(body, HANDOVER, write.handover), ROSTER, write.roster or None)
        body |= {"apiVersion": self.resource.api_version, "kind": self.resource.kind}
        # PUT creates a Lease and never overwrites one, and unlike POST, RBAC can limit it by name.
        if write.base.uid or self.resource == LEASES:
            method, path = "PUT", self._path
        else:
            method, path = "POST", self.resource.path(self.namespace)
        return await self._store(method, path, body, timeout)

    async def set_handover(
        self, base: Snapshot, request: Handover | None, timeout: float
    ) -> Snapshot:
        return await self._store("PUT", self._path, annotate(base.body, HANDOVER, request), timeout)

    async def rehearse(self, snapshot: Snapshot, timeout: float) -> None:
        """Send an update that changes nothing, to learn whether it would be allowed."""
        if snapshot.uid:
            await self._store("PUT", self._path, snapshot.body, timeout, dryRun="All")

    async def _store(
        self, method: str, path: str, body: Object, timeout: float, **params: str
    ) -> Snapshot:
        # Named outright, because a proxy may replace the User-Agent.
        params["fieldManager"] = FIELD_MANAGER
        stored = await self.client.request(
            method, path, params=params, body=body, timeout=timeout, prompt=True
        )
        return self.decode(stored)

    def is_conflict(self, error: KubeError) -> bool:
        """Whether a write lost a race. A PUT meant to create a Lease that exists gets a 422."""
        if not isinstance(error, ApiError):
            return False
        fields = [cause.get("field") for cause in error.details.get("causes") or []]
        return error.is_conflict(self.resource) or "metadata.resourceVersion" in fields

    def decode(self, body: Object) -> Snapshot:
        try:
            metadata = body["metadata"]
            uid, version = metadata["uid"], int(metadata["resourceVersion"])
        except (KeyError, TypeError, ValueError):
            raise Unreachable(
                f"{self.client.config.server} answered with something other than a "
                f"{self.resource.kind}; check that it is a Kubernetes API server"
            ) from None
        # The server keeps the managed fields of a write that leaves them out.
        # They are dropped from a copy, because several elections can share one watch event.
        body = body | {"metadata": {k: v for k, v in metadata.items() if k != "managedFields"}}
        record, fingerprint, problem = self._format.decode(body)
        # Without a readable annotation the holder counts as foreign, which is the longer wait.
        term, handover = mark_of(body), _read(body, HANDOVER, Handover)
        copied_by = _copier(metadata) if term else ""
        roster = (_read(body, ROSTER, tuple[Peer, ...]) or ())[:LONGEST_ROSTER]
        return Snapshot(
            uid, version, record, fingerprint, term, problem, body, handover, copied_by, roster
        )


def mark_of(body: Object) -> TermAnnotation | None:
    return _read(body, MARK, TermAnnotation)


def _read(body: Object, key: str, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(annotations_of(body)[key], type=shape)
    except (KeyError, msgspec.DecodeError, RecursionError):
        return None


def _copier(metadata: Object) -> str:
    """The field manager that last changed the annotation, unless that is Tenure or unknown."""
    managers = [
        str(entry.get("manager") or "unknown")
        for entry in metadata.get("managedFields") or ()
        if f"f:{MARK}" in entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:annotations", {})
    ]
    return managers[0] if managers and FIELD_MANAGER not in managers else ""
