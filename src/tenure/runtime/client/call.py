"""One call of a user's function, and from the objects that it holds to what they stand for."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from math import inf
from typing import Any, get_origin

import msgspec

from tenure.errors import TenureError
from tenure.inprocess.term import AsyncTerm
from tenure.kube.objects import join_key, key_of
from tenure.kube.resources import Object, Resource
from tenure.log import log
from tenure.runtime.cache.barrier import Barrier
from tenure.runtime.cache.store import Reads, Store
from tenure.runtime.client.access import Access, Failure
from tenure.runtime.client.ownership import Writer
from tenure.runtime.client.readings import Readings
from tenure.runtime.client.writes import Write
from tenure.runtime.types.convert import to_plain
from tenure.runtime.types.views import WHOLE, View, bare, is_metadata_only


@dataclass(frozen=True)
class Target:
    """What a request is about. The uid and the version are those of the caller's copy."""

    resource: Resource
    namespace: str | None
    # None for the collection.
    name: str | None
    subresource: str | None = None
    uid: str | None = None
    version: str | None = None

    def __post_init__(self) -> None:
        kind, name, sub = self.resource.kind, self.name, self.subresource
        if self.resource.namespaced and not self.namespace:
            raise TenureError(f"a {kind} needs a namespace; give one")
        # Without a proper name, the path would be that of the whole collection.
        if name in ("", ".", "..") or "/" in f"{name}{self.namespace}":
            raise TenureError(f"{name!r} in {self.namespace!r} cannot name a {kind}")
        if sub is not None and not sub.isalnum():
            raise TenureError(f"{sub!r} is not a subresource; give one such as status or scale")

    @property
    def path(self) -> str:
        return self.resource.path(self.namespace, self.name, self.subresource)

    @property
    def key(self) -> str:
        return join_key(self.namespace if self.resource.namespaced else None, self.name or "")


@dataclass(eq=False)
class Call:
    """What stands behind one `ctx`: a reconcile, a slot, a webhook's review or a hook."""

    access: Access
    # The name of the controller or of the function.
    name: str
    term: AsyncTerm | None = None
    reads: Reads = field(default_factory=Reads)
    # Where an object that names no namespace is.
    namespace: str | None = None
    # What identifies the object being reconciled, which its type may omit. Empty for a hook.
    identity: Object = field(default_factory=dict)
    version: str | None = None
    # That object, as the reconciler was given it.
    subject: object = None
    # The caches of the controller's `owns`, in which a child's change brings its owner back.
    children: Sequence[Store] = ()
    # Whether these requests are Tenure's own, and no part of what the operator does.
    bookkeeping: bool = False
    # Empty for a hook, which may go on writing for a whole term.
    writes: list[Write] = field(default_factory=list)
    readings: Readings = field(default_factory=Readings)
    requeue_after: float = inf
    slot: datetime | None = None
    # One more than the failures in a row that came before this call.
    attempt: int = 1
    # In a webhook, what is being reviewed, and what its sender is to be warned of.
    request: Any = None
    warnings: list[str] = field(default_factory=list)

    @property
    def key(self) -> str:
        return key_of(self.identity) if self.identity else ""

    @property
    def writer(self) -> Writer:
        return Writer(self.access.name, self.name)

    @property
    def barrier(self) -> Barrier:
        """Where this call's writes are noted for the next term."""
        barriers, term = self.access.barriers, self.leading()
        return barriers.get(term) or barriers.setdefault(term, Barrier(self.access.informers))

    def is_about(self, stored: Object, subject: object) -> None:
        metadata = stored["metadata"]
        names = {key: metadata[key] for key in ("namespace", "name", "uid") if key in metadata}
        self.identity, self.subject = bare(stored) | {"metadata": names}, subject
        self.namespace, self.version = metadata.get("namespace"), metadata["resourceVersion"]

    def is_subject(self, obj: object, target: Target) -> bool:
        """Whether `obj` is the object being reconciled, or a typed copy of it."""
        same_type = type(obj) is type(self.subject) is not dict
        return obj is self.subject or (same_type and target.key == self.key)

    def version_as_written(self) -> str | None:
        """The last version of the subject that holds nobody's changes but this call's."""
        version, uid = self.version, self.identity["metadata"]["uid"]
        for write in self.writes:
            if write.step and (write.step.uid, write.step.before) == (uid, version):
                version = write.step.after or version
        return version

    def leading(self) -> AsyncTerm:
        if not self.term:
            raise TenureError(
                "a lifespan or a webhook runs on every replica, so it has no term and may only "
                "read; move this call to a reconciler or a @manager.while_leading task"
            )
        return self.term

    def failed(self, failure: Failure, level: int = logging.ERROR) -> None:
        """Log an error from a user's code. One that does not explain itself gets a traceback."""
        what, error = failure.what, failure.error
        if self.access.taps.expects(failure):
            return
        if isinstance(error, TenureError | msgspec.ValidationError):
            log.log(level, f"{what}: {error}")
        else:
            log.log(level, f"{what}: {type(error).__name__}", exc_info=error)

    def plain(self, obj: object) -> Object:
        """Return a copy of `obj` as it is sent."""
        plain = to_plain(obj)
        if self.identity and obj is self.subject:
            metadata = self.identity["metadata"] | plain.get("metadata", {})
            plain = self.identity | plain | {"metadata": metadata}
        if not isinstance(plain, dict) or not {"apiVersion", "kind", "metadata"} <= plain.keys():
            raise TenureError("an object needs apiVersion, kind and metadata; add them")
        plain["metadata"].pop("selfLink", None)
        return plain

    def reference(self, obj: object) -> Object:
        """Return at least what identifies `obj`, if possible without copying it."""
        if self.identity and obj is self.subject:
            return self.identity
        whole = isinstance(obj, dict) and "kind" in obj and isinstance(obj.get("metadata"), dict)
        return obj if isinstance(obj, dict) and whole else self.plain(obj)

    async def locate(self, obj: object, subresource: str | None = None) -> Target:
        plain = self.reference(obj)
        resource = await self.access.discovery.of_kind(plain["apiVersion"], plain["kind"])
        field = plain["metadata"].get
        place = field("namespace") or self.namespace, field("name") or "", subresource
        return Target(resource, *place, field("uid") or None, field("resourceVersion") or None)

    def views(self, target: Target, copy: object) -> set[View]:
        """Return what `copy` was read as, or all that it may have been read as."""
        stores = [each for each in self.reads.stores if each.informers]
        specs = [each.spec for each in stores if each.resource.name == target.resource.name]
        declared = {View(spec.type, spec.metadata_only) for spec in specs}
        declared |= self.readings.views[target.resource.name]
        if not isinstance(copy, dict):
            same = {each for each in declared if (get_origin(each.type) or each.type) is type(copy)}
            return same or {View(type(copy))}
        if is_metadata_only(copy):
            marked = {each for each in declared if each.metadata_only}
            return marked or {View(None, metadata_only=True)}
        typed = {each for each in declared if each.type}
        if not typed or self.readings.is_whole(copy):
            return {WHOLE}
        # It is the dump of a typed object, unless whole mappings were to be had too.
        by_hand = not (target.uid or target.version)
        wholes = WHOLE in declared or self.readings.latest(target.resource, target.key)
        return typed | {WHOLE} if by_hand or wholes else typed
