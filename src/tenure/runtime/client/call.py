"""From the objects that a reconciler holds to the API paths that they stand for."""

from tenure.errors import TenureError
from tenure.kube.resources import Object, Resource
from tenure.runtime.client.applying import with_metadata
from tenure.runtime.client.requests import Requests
from tenure.runtime.types.convert import to_plain
from tenure.runtime.types.merging import bare

# What a hook has in place of an object being reconciled.
NO_SUBJECT = object()


class Addressing:
    """The base of `Kube`. It knows the object being reconciled, which supplies defaults."""

    def __init__(
        self, requests: Requests, subject: object = NO_SUBJECT, stored: Object | None = None
    ) -> None:
        self._requests = requests
        self._access = requests.access
        self._copies = requests.copies
        # The object being reconciled, as the reconciler was given it.
        self._subject = subject
        self._stored = stored
        self._has_subject = subject is not NO_SUBJECT
        # A user's type may omit what identifies the subject, so that is taken from `stored`.
        metadata = stored["metadata"] if stored else {}
        names = {key: metadata[key] for key in ("namespace", "name", "uid") if key in metadata}
        self._identity = (bare(stored) if stored else {}) | {"metadata": names}
        self._version = metadata.get("resourceVersion")

    def _plain(self, obj: object) -> Object:
        plain = to_plain(obj)
        if obj is self._subject:
            metadata = self._identity["metadata"] | plain.get("metadata", {})
            plain = self._identity | plain | {"metadata": metadata}
        if not isinstance(plain, dict) or not {"apiVersion", "kind", "metadata"} <= plain.keys():
            raise TenureError("an object needs apiVersion, kind and metadata; add them")
        return plain

    def _reference(self, obj: object) -> Object:
        """Only what identifies `obj`, without copying it."""
        if obj is self._subject:
            return self._identity
        whole = isinstance(obj, dict) and "kind" in obj and isinstance(obj.get("metadata"), dict)
        return obj if isinstance(obj, dict) and whole else self._plain(obj)

    def _placed(self, resource: Resource, obj: Object) -> Object:
        """`obj` with the namespace that its requests go to."""
        home = obj["metadata"].get("namespace") or self._identity["metadata"].get("namespace")
        return with_metadata(obj, {"namespace": home if resource.namespaced else None})

    async def _resource_of(self, obj: Object) -> Resource:
        return await self._access.discovery.of_kind(obj["apiVersion"], obj["kind"])

    async def _locate(self, obj: object, sub: str | None = None) -> tuple[Resource, str, Object]:
        plain = self._reference(obj)
        resource, metadata = await self._resource_of(plain), plain["metadata"]
        path = self._path(resource, metadata.get("namespace"), metadata.get("name") or "", sub)
        return resource, path, metadata

    def _path(
        self, resource: Resource, namespace: str | None, name: str | None, sub: str | None = None
    ) -> str:
        """Return an API path. The namespace defaults to that of the object being reconciled."""
        namespace = namespace or self._identity["metadata"].get("namespace")
        if resource.namespaced and not namespace:
            raise TenureError(f"a {resource.kind} needs a namespace; give one")
        # Without a proper name, the path would be that of the whole collection.
        if name in ("", ".", "..") or "/" in f"{name}{namespace}":
            raise TenureError(f"{name!r} in {namespace!r} cannot name a {resource.kind}")
        if sub is not None and not sub.isalnum():
            raise TenureError(f"{sub!r} is not a subresource; give one such as status or scale")
        return resource.path(namespace, name, sub)
