"""Reading, writing and watching one object of a lock. Nothing is cached here."""

from typing import TypeVar

import msgspec

from tenure.election.actions import Accept, Write
from tenure.election.formats import Format, annotate, annotations_of
from tenure.election.record import ABSENT, Handover, Mark, Snapshot
from tenure.kube.client import Client
from tenure.kube.errors import ApiError, Unreachable
from tenure.kube.resources import LEASES, Object

MARK = "tenure.dev/term"
HANDOVER = "tenure.dev/handover"

T = TypeVar("T")


class LockObject:
    def __init__(self, client: Client, form: Format, namespace: str, name: str) -> None:
        self.client = client
        self.resource = form.resource
        self.namespace = namespace
        self.name = name
        self._format = form
        self._path = self.resource.path(namespace, name)

    async def read(self, timeout: float) -> Snapshot:
        try:
            return self.decode(await self.client.request("GET", self._path, timeout=timeout))
        except ApiError as error:
            if error.is_missing(self.resource):
                return ABSENT
            raise

    async def write(self, write: Write | Accept, timeout: float) -> Snapshot:
        """The base's uid and resourceVersion go with the body, and make the write conditional."""
        if isinstance(write, Accept):
            return await self.set_handover(write.base, write.handover, timeout)
        base = write.base.body or {"metadata": {"name": self.name, "namespace": self.namespace}}
        body = annotate(self._format.encode(base, write.record), MARK, write.mark)
        body = annotate(body, HANDOVER, write.handover)
        body |= {"apiVersion": self.resource.api_version, "kind": self.resource.kind}
        # PUT creates a Lease and never overwrites one, and unlike POST, RBAC can limit it by name.
        if write.base.uid or self.resource == LEASES:
            method, path = "PUT", self._path
        else:
            method, path = "POST", self.resource.path(self.namespace)
        return self.decode(await self.client.request(method, path, body=body, timeout=timeout))

    async def set_handover(
        self, base: Snapshot, request: Handover | None, timeout: float
    ) -> Snapshot:
        body = annotate(base.body, HANDOVER, request)
        return self.decode(await self.client.request("PUT", self._path, body=body, timeout=timeout))

    async def rehearse(self, snapshot: Snapshot, timeout: float) -> None:
        """Send an update that changes nothing, to learn whether it would be allowed."""
        if snapshot.uid:
            await self.client.request(
                "PUT", self._path, params={"dryRun": "All"}, body=snapshot.body, timeout=timeout
            )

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
        metadata.pop("managedFields", None)
        record, fingerprint, problem = self._format.decode(body)
        # Without a readable mark the holder counts as foreign, which is the longer wait.
        mark, handover = mark_of(body), _read(body, HANDOVER, Handover)
        return Snapshot(uid, version, record, fingerprint, mark, problem, body, handover)


def mark_of(body: Object) -> Mark | None:
    return _read(body, MARK, Mark)


def _read(body: Object, key: str, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(annotations_of(body)[key], type=shape)
    except (KeyError, msgspec.DecodeError, RecursionError):
        return None


def is_conflict(error: ApiError) -> bool:
    """Whether a write lost a race. A PUT meant to create a Lease that exists gets a 422."""
    causes = error.details.get("causes") or []
    return error.status == 409 or any(c.get("field") == "metadata.resourceVersion" for c in causes)
