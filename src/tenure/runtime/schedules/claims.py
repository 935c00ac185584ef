"""The ConfigMaps, beside the lock, that record the last slot that each schedule has claimed."""

from datetime import datetime
from enum import StrEnum

import msgspec

from tenure.errors import TenureError
from tenure.kube.client import APPLY_PATCH
from tenure.kube.resources import CONFIGMAPS, Object
from tenure.manifests.objects import app_name, labels
from tenure.runtime.client.call import Call, Target
from tenure.runtime.client.kube import Kube
from tenure.runtime.client.requests import Requests, conditional

LABEL = "tenure.dev/schedule"


class State(StrEnum):
    """What has become of the last slot."""

    # No slot has come yet, and `slot` is when these times were first seen.
    DECLARED = "declared"
    STARTED = "started"
    FINISHED = "finished"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


class Claim(msgspec.Struct, frozen=True):
    """The data of one record."""

    slot: datetime
    # A `State`, or one that a later release has added.
    state: str
    # Tells the writer that a claim is its own, after the write's answer was lost.
    nonce: str = ""
    # The key of the object, for a schedule that runs for each object.
    object: str = ""
    # The cron expression and zone that the slot belongs to.
    times: str = ""
    version: str = "1"


def record_name(lock: str, schedule: str, uid: str = "") -> str:
    return ".".join(filter(None, [app_name(lock), schedule, uid]))


class Record:
    """One schedule's ConfigMap, or one object's. Each write is conditional on the last answer."""

    def __init__(self, call: Call, uid: str = "") -> None:
        access, own = call.access, Call(call.access, call.name, call.term, bookkeeping=True)
        self.name = record_name(access.name, call.name, uid)
        self.stored: Object | None = None
        self.kube, self._requests, self._namespace = Kube(own), Requests(own), access.home
        self._labels = labels(app_name(access.name)) | {LABEL: call.name}

    async def read(self) -> Claim | None:
        self.stored = await self.kube.get("configmaps", self.name, self._namespace)
        try:
            return msgspec.convert(self.stored.get("data"), Claim) if self.stored else None
        except msgspec.ValidationError as error:
            raise TenureError(
                f"the ConfigMap {self._namespace}/{self.name} is no record of a schedule "
                f"({error}); delete it, or give the schedule another name="
            ) from None

    async def write(self, claim: Claim) -> None:
        metadata = {"name": self.name, "labels": self._labels}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": claim}
        body = conditional(msgspec.to_builtins(body), self.stored)
        # An apply can create, and unlike a POST, RBAC can limit it by name.
        target = Target(CONFIGMAPS, self._namespace, self.name)
        self.stored = await self._requests.write_once(target, "PATCH", body, APPLY_PATCH)

    async def siblings(self) -> list[Object]:
        """The records of all the objects of this schedule."""
        selector = ",".join(f"{key}={value}" for key, value in self._labels.items())
        found = await self.kube.list("configmaps", self._namespace, labels=selector)
        return [each for each in found if (each.get("data") or {}).get("object")]
