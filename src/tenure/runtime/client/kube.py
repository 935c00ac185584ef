"""`tenure.Kube`, the client behind `ctx.kube`."""

import builtins
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from math import inf
from typing import Any, Literal, TypeVar, overload

from tenure.durations import Duration, seconds
from tenure.errors import TenureError
from tenure.kube.client import APPLY_PATCH, JSON, JSON_PATCH, MERGE_PATCH
from tenure.kube.listwatch import Selection, pages
from tenure.kube.objects import without_nulls
from tenure.kube.resources import PODS, Object, Resource
from tenure.runtime.cache.handle import Cache, spec_of
from tenure.runtime.client import pods
from tenure.runtime.client.applying import (
    Owner,
    apply,
    refuse_pruning_unseen,
    to_apply,
    with_metadata,
)
from tenure.runtime.client.call import Call, Target
from tenure.runtime.client.reads import discover, hand_out
from tenure.runtime.client.requests import Requests
from tenure.runtime.client.statuses import same_uid, set_status
from tenure.runtime.spec.declarations import CacheSpec
from tenure.runtime.types.convert import to_plain, to_written
from tenure.runtime.types.views import WHOLE, agreed, bare, is_metadata_only

T = TypeVar("T")

ACCOUNTS = Resource("", "v1", "serviceaccounts", "ServiceAccount")
# The kinds that are created at a subresource of the object that they name.
POSTED_TO = {
    ("policy/v1", "Eviction"): (PODS, "eviction"),
    ("authentication.k8s.io/v1", "TokenRequest"): (ACCOUNTS, "token"),
}
PATH = re.compile(r"/[\w./%:~@=,+-]*", re.ASCII)


class Kube:
    """The Kubernetes client of a reconciler or hook, found at `ctx.kube`.

    Reads go to the API server and never to a cache. Writes are refused outside a term. Objects go
    in as mappings or typed objects. They come back as plain mappings, except from a read that is
    given a cache, which returns that cache's type. Where a subresource takes another kind than its
    object's, `obj` says which object is meant, and `body` is what is sent. A pod or an account may
    be given as just its name.
    """

    def __init__(self, call: Call) -> None:
        self._call, self._requests = call, Requests(call)

    @overload
    async def get(
        self, resource: Cache[T], name: str, namespace: str | None = None
    ) -> T | None: ...
    @overload
    async def get(
        self, resource: Cache[Any], name: str, namespace: str | None = None, *, subresource: str
    ) -> Object | None: ...
    @overload
    async def get(
        self,
        resource: str,
        name: str,
        namespace: str | None = None,
        *,
        subresource: str | None = None,
    ) -> Object | None: ...
    async def get(
        self,
        resource: str | Cache[Any],
        name: str,
        namespace: str | None = None,
        *,
        subresource: str | None = None,
    ) -> Any:
        """Read an object as it is now, past every cache. None if there is none."""
        if not (found := await discover(self._call, spec := spec_of(resource))):
            return None
        target = Target(found, namespace or self._call.namespace, name, subresource)
        return await self._read(target, CacheSpec(spec.resource) if subresource else spec)

    @overload
    async def fresh(self, obj: object, cache: Cache[T]) -> T | None: ...
    @overload
    async def fresh(self, obj: object, *, subresource: str | None = None) -> Object | None: ...
    async def fresh(
        self, obj: object, cache: Cache[Any] | None = None, *, subresource: str | None = None
    ) -> Any:
        """Read `obj` again, past every cache. None if it is gone, or its name has a new uid.

        It comes back as a whole mapping, or else in the type of `cache`.
        """
        if isinstance(obj, Cache):
            raise TenureError("fresh takes the object first, as in fresh(obj, cache)")
        target = await self._call.locate(obj, subresource)
        if cache is None:
            return await self._read(target, CacheSpec(target.resource.name))
        found = await self._call.access.discovery.named((spec := spec_of(cache)).resource)
        if found.name != target.resource.name:
            raise TenureError(
                f"a cache of {spec.resource} holds no {target.resource.kind}; give one of "
                f"{target.resource.name}"
            )
        return await self._read(replace(target, resource=found), spec)

    @overload
    async def list(
        self,
        resource: Cache[T],
        namespace: str | None = None,
        *,
        labels: str = "",
        fields: str = "",
    ) -> builtins.list[T]: ...
    @overload
    async def list(
        self, resource: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> builtins.list[Object]: ...
    async def list(
        self,
        resource: str | Cache[Any],
        namespace: str | None = None,
        *,
        labels: str = "",
        fields: str = "",
    ) -> builtins.list[Any]:
        """List past every cache. Without a namespace, list them all. A cache adds its selectors."""
        call, spec = self._call, spec_of(resource)
        if not (found := await discover(call, spec)):
            return []
        labels = ",".join(filter(None, (spec.labels, labels)))
        fields = ",".join(filter(None, (spec.fields, fields)))
        listing = pages(call.access.client, Selection(found, namespace, labels, fields))
        async with call.access.slots.take():
            listed = [item async for items, _ in listing for item in items]
        shown = listed if namespace and found.namespaced else filter(call.access.taps.shows, listed)
        return [hand_out(call, spec, found, each) for each in shown]

    async def create(
        self,
        obj: object,
        *,
        owner: object = None,
        subresource: str | None = None,
        body: object = None,
        strict: bool = True,
    ) -> Object:
        """Create `obj`. With an `owner`, it is deleted when the owner is."""
        call, plain = self._call, self._call.plain(obj)
        _check_options(subresource, body, owner)
        if posted_to := POSTED_TO.get(kind := (plain["apiVersion"], plain["kind"])):
            resource, subresource = posted_to
        else:
            resource = await call.access.discovery.of_kind(*kind)

        async def send(plain: Object) -> Object:
            name = (plain["metadata"].get("name") or "") if subresource else None
            home = plain["metadata"].get("namespace") or call.namespace
            target, sent = Target(resource, home, name, subresource), to_plain(body)
            sent = plain if body is None else sent
            return await self._requests.write_once(target, "POST", sent, strict=strict)

        if owner is None:
            return await send(plain)
        parent = Owner(call.access, call.reference(owner), resource, plain)
        return await parent.write(send, parent.child, None)

    async def apply(
        self,
        obj: object,
        *,
        owner: object = None,
        adopt: bool = False,
        subresource: str | None = None,
        body: object = None,
    ) -> Object:
        """Create or update by server-side apply, taking over the fields that `obj` sets.

        With an `owner`, an object that somebody else wrote is refused, unless `adopt` is set.
        That takes over its previous writer's fields too, and so removes those that `obj` omits.

        ```python
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}}
        await ctx.kube.apply(secret | {"stringData": {"user": "ann"}}, owner=db)
        ```
        """
        if adopt and owner is None:
            raise TenureError("adopt=True needs an owner; give owner= too")
        _check_options(subresource, body, owner)
        call, plain, parent = self._call, self._call.plain(obj), None
        if not isinstance(obj, dict):
            plain = to_written(obj) | without_nulls(bare(plain))
        if owner is not None:
            resource = await call.access.discovery.of_kind(plain["apiVersion"], plain["kind"])
            parent = Owner(call.access, call.reference(owner), resource, plain)
            plain = parent.child
        target = await call.locate(plain, subresource)
        if subresource:
            sent = to_apply(plain, subresource) if body is None else to_plain(body)
            return await self._requests.write(target, "PATCH", sent, APPLY_PATCH)
        if target.uid or target.version:
            await refuse_pruning_unseen(self._requests, target, obj, plain)
        return await apply(self._requests, target, to_apply(plain), parent, adopt=adopt)

    async def replace(
        self, obj: object, *, subresource: str | None = None, body: object = None
    ) -> Object:
        """Write `obj`, unless it has changed since it was read. Fields that it hides are kept."""
        _check_options(subresource, body, None)
        if body is not None:
            target = await self._call.locate(obj, subresource)
            return await self._requests.write(target, "PUT", to_plain(body))
        sent = self._call.plain(obj)
        target = await self._call.locate(sent, subresource)
        if self._call.is_subject(obj, target) and not target.version:
            target = replace(target, version=self._call.version_as_written())
        views = self._call.views(target, obj) if subresource in (None, "status") else {WHOLE}
        if views != {WHOLE} and (whole := await self._whole(target)):
            # The uid and version are the write's preconditions, even if the copy hides them.
            known = {"uid": target.uid, "resourceVersion": target.version}
            known = {key: value or whole["metadata"][key] for key, value in known.items()}
            sent = agreed(views, lambda view: with_metadata(view.restore(whole, sent), known))
        return await self._requests.write(target, "PUT", sent)

    async def patch(self, obj: object, patch: object, *, subresource: str | None = None) -> Object:
        """Send a merge patch, or a list as a JSON patch. It fails if the name has a new uid.

        ```python
        await ctx.kube.patch(config, {"data": {"added": "1", "removed": None}})
        ```
        """
        target, body = await self._call.locate(obj, subresource), to_plain(patch)
        if not isinstance(body, dict):
            return await self._requests.write(
                target, "PATCH", [*same_uid(target), *body], JSON_PATCH
            )
        body["metadata"] = ({"uid": target.uid} if target.uid else {}) | body.get("metadata", {})
        return await self._requests.write(target, "PATCH", body, MERGE_PATCH)

    async def set_status(self, obj: object, status: object) -> Object:
        """Replace the status that `obj` was read with, and keep what others have written since.

        If they have changed a field that `status` changes too, raise an `ApiError` of status 409.

        ```python
        tenure.set_condition(db.status, "Ready", True, "Provisioned")
        await ctx.kube.set_status(db, db.status)
        ```
        """
        call, target = self._call, await self._call.locate(obj, "status")
        if call.is_subject(obj, target) and not target.version:
            target = replace(target, uid=call.identity["metadata"]["uid"], version=call.version)
        return await set_status(self._requests, target, obj, status)

    async def delete(self, obj: object, *, subresource: str | None = None) -> None:
        """Delete `obj`, and never a later object of its name. A missing object is no error."""
        target = await self._call.locate(obj, subresource)
        await self._requests.remove(target, partial(self._requests.delete, target))

    async def evict(self, pod: object, *, grace: Duration | None = None) -> None:
        """Evict `pod`, if it is still there. A disruption budget refuses with status 429."""
        await pods.evict(self._requests, await self._named(PODS, pod, "eviction"), grace)

    async def scale(self, obj: object, replicas: int) -> Object:
        """Set the number of replicas through the scale subresource, and return the Scale."""
        return await self.patch(obj, {"spec": {"replicas": replicas}}, subresource="scale")

    @overload
    async def token(
        self, account: object, *, audiences: Sequence[str] = (), expires: Duration = "1h"
    ) -> str: ...
    @overload
    async def token(
        self,
        account: object,
        *,
        audiences: Sequence[str] = (),
        expires: Duration = "1h",
        with_expiry: Literal[True],
    ) -> tuple[str, datetime]: ...
    async def token(
        self,
        account: object,
        *,
        audiences: Sequence[str] = (),
        expires: Duration = "1h",
        with_expiry: bool = False,
    ) -> str | tuple[str, datetime]:
        """Request a token for a ServiceAccount, and `with_expiry` the time at which it ends.

        The server may grant a shorter life than `expires`.
        """
        target = await self._named(ACCOUNTS, account, "token")
        spec = {
            "audiences": [audiences] if isinstance(audiences, str) else list(audiences),
            "expirationSeconds": round(seconds(expires, "token's life", longest_hours=inf)),
        }
        answer = await self._requests.write_once(target, "POST", {"spec": spec})
        token, expiry = str(answer["status"]["token"]), answer["status"]["expirationTimestamp"]
        return (token, datetime.fromisoformat(expiry)) if with_expiry else token

    async def logs(
        self, pod: object, *, container: str = "", tail: int | None = None, previous: bool = False
    ) -> str:
        """Return a container's log, or its last `tail` lines."""
        wanted = {"container": container, "tailLines": tail, "previous": previous or None}
        return await pods.logs(self._call, await self._named(PODS, pod, "log"), wanted)

    async def exec(
        self,
        pod: object,
        command: Sequence[str],
        *,
        container: str = "",
        stdin: bytes | None = None,
        timeout: Duration = "1m",
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a command in a container to its end. A failing command is no error.

        ```python
        done = await ctx.kube.exec("db-0", ["psql", "-c", "checkpoint"])
        done.check_returncode()
        ```
        """
        target = await self._named(PODS, pod, "exec")
        return await pods.run(self._call, target, command, container, stdin, timeout)

    async def request(
        self,
        method: str,
        path: str,
        *,
        body: object = None,
        params: Mapping[str, str | int] | None = None,
        content_type: str = JSON,
    ) -> Object:
        """Send any request that is answered with a JSON object. Caches do not hear of it first."""
        if not PATH.fullmatch(path):
            raise TenureError(
                f"{path[:200]!r} is not an API path; give a percent-encoded one such as /version, "
                "and its query as params="
            )
        if self._call.term:
            self._call.term.check()
        options: Object = {"body": to_plain(body), "params": params, "content_type": content_type}
        return await self._requests.send(method.upper(), path, **options)

    async def _read(self, target: Target, spec: CacheSpec) -> Any:
        found = await self._requests.read(target)
        if not found or (target.uid and target.uid != found["metadata"]["uid"]):
            return None
        is_object = found.get("kind") == target.resource.kind
        return hand_out(self._call, spec, target.resource, found) if is_object else found

    async def _named(self, resource: Resource, obj: object, subresource: str) -> Target:
        """Locate an object of `resource`, or a `[namespace/]name`."""
        if isinstance(obj, str):
            namespace, _, name = obj.rpartition("/")
            return Target(resource, namespace or self._call.namespace, name, subresource)
        target = await self._call.locate(obj, subresource)
        if target.resource != resource:
            kind = target.resource.kind
            raise TenureError(f"a {kind} has no {subresource}; give a {resource.kind}, or its name")
        return target

    async def _whole(self, target: Target) -> Object | None:
        """All of the object, from a cache if one is recent enough."""
        known = (each for each in self._requests.known(target) if "kind" in each)
        whole = next((each for each in known if not is_metadata_only(each)), None)
        if whole := whole or await self._requests.current(target):
            whole["metadata"].pop("managedFields", None)
        return whole


def _check_options(subresource: str | None, body: object, owner: object) -> None:
    if body is not None and not subresource:
        raise TenureError("body= is what is sent to a subresource; give subresource= too")
    if owner is not None and subresource:
        raise TenureError("a subresource has no owner; leave out owner= or subresource=")
