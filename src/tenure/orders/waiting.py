"""Following an order until the manager has carried it out, or has said why it cannot."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from tenure import ApiError, TenureError
from tenure.catalog.rules.problems import DELETION_BLOCKED
from tenure.catalog.rules.rotations import ROTATED
from tenure.kube.client import Client
from tenure.kube.errors import KubeError
from tenure.kube.listwatch import Selection, changes
from tenure.kube.objects import get_condition, true_condition
from tenure.kube.resources import Object, Resource
from tenure.kube.retry import Retry

# The manager retries after these reasons, but only a person can remove their cause.
NEEDS_A_PERSON = {
    "ErrorWithParameters",
    "InstanceGoneAtBroker",
    "ErrorNonbindableServiceClass",
    "ErrorInjectingBindResult",
    "ReferencesDeletedServiceClass",
    "ReferencesDeletedServicePlan",
}
SILENCE = 10.0
NO_MANAGER = "no manager seems to act on it; check with 'tenure leaders' that one leads"


class Unfulfilled(TenureError):
    """The command made its write, but the manager's work failed or is not done yet."""


class Goal(Enum):
    """The state of an object that a command waits for."""

    READY = auto()
    GONE = auto()
    SYNCED = auto()
    ROTATED = auto()


@dataclass(frozen=True)
class Order:
    """A write that a command has made, and the state that the manager should now bring about."""

    resource: Resource
    # The object as the write left it.
    obj: Object
    goal: Goal
    # False if an earlier command had already made the same write.
    new: bool

    def __str__(self) -> str:
        what = self.resource.kind.rpartition("Service")[2].lower()
        return f"{what} {self.obj['metadata']['name']}"


def condition(obj: Object, kind: str) -> Object:
    return get_condition(obj.get("status"), kind) or {}


def words(said: Object) -> str:
    return ": ".join(filter(None, [said.get("reason"), said.get("message")]))


def is_done(order: Order, obj: Object | None) -> bool:
    """Whether `obj` has reached the order's goal. Raise `Unfulfilled` if waiting is pointless."""
    if order.goal is Goal.GONE:
        if order.new and (held := condition(obj or {}, "Ready")).get("reason") == DELETION_BLOCKED:
            raise Unfulfilled(f"the {order} is not deleted yet: {held['message']}")
        return obj is None
    if obj is None or (order.goal is not Goal.SYNCED and "deletionTimestamp" in obj["metadata"]):
        raise Unfulfilled(f"the {order} was deleted meanwhile")
    if order.goal is Goal.ROTATED:
        return _is_rotated(order, obj)
    ready, failed = condition(obj, "Ready"), condition(obj, "Failed")
    reconciled = (obj.get("status") or {}).get("reconciledGeneration", 0)
    if order.goal is Goal.SYNCED:
        if (
            max(reconciled, ready.get("observedGeneration", 0))
            < order.obj["metadata"]["generation"]
        ):
            return False
        if ready.get("status") != "True":
            raise Unfulfilled(f"the {order} failed: {words(ready)}")
        return True
    current = reconciled == obj["metadata"]["generation"]
    if current and failed.get("status") == "True":
        raise Unfulfilled(f"the {order} failed: {words(failed)}")
    # On an older order the cause may be mended already, and the manager about to notice.
    if order.new and ready.get("reason") in NEEDS_A_PERSON:
        raise Unfulfilled(f"the {order} was created, but cannot go on: {words(ready)}")
    return current and ready.get("status") == "True"


def _is_rotated(order: Order, binding: Object) -> bool:
    status = binding["status"]
    refused = status.get("rotationRefused", {}).get("generation", 0)
    if refused >= order.obj["metadata"]["generation"]:
        said = words(condition(binding, ROTATED))
        raise Unfulfilled(f"the {order} keeps its credentials: {said}")
    return bool(status.get("rotationRequests", 0) >= order.obj["spec"]["rotationRequests"])


class Wait:
    """Watches an order's object until the goal is reached, passing each new status to `tell`."""

    def __init__(self, client: Client, order: Order, tell: Callable[[str], None]) -> None:
        self._client, self._order, self._tell = client, order, tell
        self._seen = order.obj
        self._watch_error: KubeError | None = None
        self._forbidden_at: float | None = None
        # The status from before a deletion or a sync says nothing about that request, so skip it.
        self._said = self._status() if order.new else ""

    async def finish(self, timeout: float) -> Object:
        """Return the object as last seen."""
        hint = asyncio.get_running_loop().call_later(SILENCE, self._hint)
        try:
            async with asyncio.timeout(timeout):
                await self._follow()
        except TimeoutError:
            if self._watch_error:
                raise TenureError(f"lost sight of the {self._order}: {self._watch_error}") from None
            cause = NO_MANAGER if self._ignored() else self._status()
            late = f"the {self._order} is not done after {timeout:g}s, and the request stands"
            raise Unfulfilled(f"{late}: {cause}") from None
        finally:
            hint.cancel()
        return self._seen

    async def _follow(self) -> None:
        metadata, current = self._order.obj["metadata"], None
        selection = Selection(
            self._order.resource,
            metadata.get("namespace"),
            fields=f"metadata.name={metadata['name']}",
        )
        async for kind, payload in changes(self._client, selection):
            if isinstance(payload, KubeError):
                self._watch_failed(payload)
                continue
            if kind == "changed":
                self._forbidden_at = None
            if not isinstance(payload, str):
                ours = (
                    payload and kind != "deleted" and payload["metadata"]["uid"] == metadata["uid"]
                )
                current = payload if ours else None
            if kind in ("listing", "listed"):
                continue
            self._seen, self._watch_error = current or self._seen, None
            if is_done(self._order, current):
                return
            if (status := self._status()) and status != self._said:
                self._said = status
                self._tell(status)

    def _watch_failed(self, error: KubeError) -> None:
        status, now = error.status if isinstance(error, ApiError) else None, time.monotonic()
        self._forbidden_at = (self._forbidden_at or now) if status == 403 else None
        if status == 401 or now - (self._forbidden_at or now) >= Retry.REFUSALS.outlasts[403]:
            raise TenureError(
                f"the request stands, but the {self._order} cannot be watched: {error}"
            )
        if not self._watch_error:
            self._tell(f"still trying: {error}")
        self._watch_error = error

    def _status(self) -> str:
        cleaning = true_condition(self._seen.get("status"), "OrphanMitigation") or {}
        parts = [condition(self._seen, "Ready"), cleaning]
        if self._order.goal is Goal.ROTATED:
            parts = [condition(self._seen, ROTATED)]
        return "; ".join(filter(None, map(words, parts)))

    def _ignored(self) -> bool:
        untouched = self._seen.get("status") == self._order.obj.get("status")
        return not self._status() or (self._order.new and untouched)

    def _hint(self) -> None:
        if self._ignored() and not self._watch_error:
            self._tell(NO_MANAGER)
