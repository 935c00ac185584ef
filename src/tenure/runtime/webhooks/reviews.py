"""What was declared for a webhook, and answering the API server's reviews with it."""

import base64
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from tenure.errors import TenureError
from tenure.kube.objects import finalizers_of, without_nulls
from tenure.kube.resources import Object
from tenure.runtime.replica.hooks import log_failure, name_of
from tenure.runtime.types.convert import to_plain, to_shape
from tenure.runtime.types.custom import Definition
from tenure.runtime.types.merging import Clash, differences, restore

Function = Callable[..., Awaitable[Any]]


@dataclass(frozen=True)
class Admission:
    """A function that validates or mutates the objects of one resource."""

    name: str
    mutates: bool
    # As `PLURAL[.GROUP][/VERSION]`.
    resource: str
    shape: Any
    # The selector of the cache that the resource was given as.
    labels: str
    # Whether the API server checks objects against a schema that was made from `shape`.
    has_schema: bool
    operations: Sequence[str]
    function: Function
    wants_context: bool

    @property
    def path(self) -> str:
        return f"/{'mutate' if self.mutates else 'validate'}/{self.name}"

    async def review(self, request: Object, context: object, finalizers: set[str]) -> Object:
        """Return the `response` of an AdmissionReview. `finalizers` are the manager's own."""
        new, old = request.get("object"), request.get("oldObject")
        try:
            if _only_finalizers_differ(old, new, finalizers):
                return {"allowed": True}
            return {"allowed": True} | await self._judge(new, old, context)
        except TenureError as error:
            status = {"code": 403, "reason": "Forbidden", "message": str(error)}
        except Exception as error:
            log_failure(f"the webhook {self.name} failed on {request.get('name')}", error)
            message = f"it raised {type(error).__name__}; see the operator's log"
            status = {"code": 500, "reason": "InternalError", "message": message}
        return {"allowed": False, "status": status}

    async def _judge(self, new: Object | None, old: Object | None, context: object) -> Object:
        try:
            obj = _copy(new, self.shape)
        except msgspec.ValidationError as error:
            # Mutation comes before the schema's check, whose message is the better one.
            if self.mutates and self.has_schema:
                return {}
            raise TenureError(f"the object does not fit its type: {error}") from None
        try:
            before = _copy(old, self.shape)
        except msgspec.ValidationError:
            # Or nobody could ever repair an object that was stored before the type became stricter.
            before = None
        view = to_plain(obj)
        result = await self.function(obj, before, *[context] * self.wants_context)
        if not self.mutates:
            if result is not None and result is not True:
                raise TenureError(result if isinstance(result, str) else f"{self.name} refused it")
            return {}
        return _patch(new, view, to_plain(obj if result is None else result)) if new else {}


def _copy(obj: Object | None, shape: Any) -> Any:
    plain = to_plain(obj)
    return to_shape(plain, shape) if plain and shape else plain


def _only_finalizers_differ(old: Object | None, new: Object | None, own: set[str]) -> bool:
    """No rule may keep an object from being reconciled, cleaned up and deleted."""
    if not (old and new):
        return False
    changed = set(finalizers_of(old)) ^ set(finalizers_of(new))
    adopted = bool(changed) and changed <= own & set(finalizers_of(new))
    unimportant = {("metadata", "finalizers"), ("metadata", "managedFields")}
    exempt = adopted or "deletionTimestamp" in old["metadata"]
    return exempt and set(differences(old, new)) <= unimportant


def _patch(whole: Object, view: Object, edited: Object) -> Object:
    try:
        wanted = restore(whole, view, edited)
    except Clash as clash:
        raise TenureError(f"the webhook's type omits fields of the items in {clash}") from None
    steps = [{"op": "remove", "path": f"/{key}"} for key in whole if key not in wanted]
    steps += [
        {"op": "add", "path": f"/{key}", "value": value}
        for key, value in wanted.items()
        if value != whole.get(key)
    ]
    encoded = base64.b64encode(msgspec.json.encode(steps)).decode()
    return {"patchType": "JSONPatch", "patch": encoded} if steps else {}


@dataclass(frozen=True)
class Conversion:
    """A function that turns one version of a custom resource into another."""

    source: Definition
    target: Definition
    function: Function

    async def convert(self, obj: Object) -> Object:
        result = await self.function(_copy(obj, self.source.shape))
        fields = to_plain({"spec": result} if isinstance(result, self.target.spec) else result)
        if not isinstance(fields, dict) or not {"spec"} <= fields.keys() <= CONVERTIBLE:
            raise TenureError(
                f"{name_of(self.function)} must return a {self.target.spec.__name__}, or a mapping "
                "with spec, and optionally status and metadata"
            )
        # The API server accepts no other change of the metadata.
        given = fields.pop("metadata", {})
        metadata = obj["metadata"] | {k: given[k] for k in ("labels", "annotations") if k in given}
        converted = obj | without_nulls(fields) | {"metadata": metadata}
        converted["apiVersion"] = self.target.resource.api_version
        to_shape(converted, self.target.shape)
        return dict(converted)


CONVERTIBLE = {"spec", "status", "metadata"}


def route(conversions: Sequence[Conversion], kind: str, start: str, end: str) -> list[Conversion]:
    """Return the fewest conversions that lead from one apiVersion of `kind` to another."""
    routes: dict[str, list[Conversion]] = {start: []}
    frontier = [start]
    for version in frontier:
        for each in conversions:
            source, target = each.source.resource, each.target.resource.api_version
            if (source.kind, source.api_version) == (kind, version) and target not in routes:
                routes[target] = [*routes[version], each]
                frontier.append(target)
    if end not in routes:
        raise TenureError(
            f"nothing converts a {kind} from {start} to {end}; add a @manager.convert"
        )
    return routes[end]


async def convert_all(conversions: Sequence[Conversion], request: Object) -> Object:
    """Return the `response` of a ConversionReview."""
    converted = []
    try:
        for obj in request["objects"]:
            wanted = request["desiredAPIVersion"]
            for step in route(conversions, obj["kind"], obj["apiVersion"], wanted):
                obj = await step.convert(obj)
            converted.append(obj)
    except Exception as error:
        log_failure("a conversion failed", error)
        plain = isinstance(error, TenureError | msgspec.ValidationError)
        message = (
            str(error) if plain else f"it raised {type(error).__name__}; see the operator's log"
        )
        return {"result": {"status": "Failure", "message": message}}
    return {"result": {"status": "Success"}, "convertedObjects": converted}
