"""Reading, writing and watching one object of a lock. Nothing is cached here."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager

import msgspec

from tenure.election.actions import Write
from tenure.election.formats import Format
from tenure.election.record import ABSENT, Mark, Snapshot
from tenure.kube.client import Client
from tenure.kube.errors import ApiError, Unreachable
from tenure.kube.resources import LEASES, Object

MARK = "tenure.dev/term"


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
            # A proxy's 404 says nothing about the object.
            if error.status == 404 and error.details.get("kind") == self.resource.plural:
                return ABSENT
            raise

    async def write(self, write: Write, timeout: float) -> Snapshot:
        """The base's uid and resourceVersion go with the body, and make the write conditional."""
        base = write.base.body or {"metadata": {"name": self.name, "namespace": self.namespace}}
        body = annotate(self._format.encode(base, write.record), MARK, write.mark)
        body |= {"apiVersion": self.resource.api_version, "kind": self.resource.kind}
        # PUT creates a Lease and never overwrites one, and unlike POST, RBAC can limit it by name.
        if write.base.uid or self.resource == LEASES:
            method, path = "PUT", self._path
        else:
            method, path = "POST", self.resource.path(self.namespace)
        return self.decode(await self.client.request(method, path, body=body, timeout=timeout))

    async def rehearse(self, snapshot: Snapshot, timeout: float) -> None:
        """Send an update that changes nothing, to learn whether it would be allowed."""
        if snapshot.uid:
            await self.client.request(
                "PUT", self._path, params={"dryRun": "All"}, body=snapshot.body, timeout=timeout
            )

    def watch(self) -> AbstractAsyncContextManager[AsyncIterator[tuple[str, Object]]]:
        # Version 0 starts from the server's cache, with the object's state as the first event.
        params = {"fieldSelector": f"metadata.name={self.name}", "resourceVersion": "0"}
        return self.client.watch(self.resource.path(self.namespace), params=params)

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
        mark = None
        if text := (metadata.get("annotations") or {}).get(MARK):
            try:
                mark = msgspec.json.decode(text, type=Mark)
            except msgspec.DecodeError:
                # Without a mark the holder counts as foreign, which is the longer wait.
                mark = None
        return Snapshot(uid, version, record, fingerprint, mark, problem, body)


def annotate(body: Object, key: str, value: object) -> Object:
    """Return a copy of `body` with `value`, as compact JSON, in an annotation."""
    metadata = body["metadata"]
    annotations = (metadata.get("annotations") or {}) | {key: msgspec.json.encode(value).decode()}
    return body | {"metadata": metadata | {"annotations": annotations}}


def is_conflict(error: ApiError) -> bool:
    """Whether a write lost a race. A PUT meant to create a Lease that exists gets a 422."""
    causes = error.details.get("causes") or []
    return error.status == 409 or any(c.get("field") == "metadata.resourceVersion" for c in causes)
