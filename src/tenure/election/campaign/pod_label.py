"""Keeping a label on the leader's pod alone. It routes traffic, and never affects a term."""

import asyncio
import hashlib
from contextlib import suppress

from tenure.election.settings import PodLabel
from tenure.errors import TenureError
from tenure.kube.client import MERGE_PATCH, METADATA_LIST, Client
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.objects import annotations_of
from tenure.kube.resources import PODS, Object
from tenure.kube.retry import Retry
from tenure.kube.rights import explain_denial
from tenure.log import RepeatFilter, log

LAST_ATTEMPT = 2.0


class Labeller:
    """Sets the label on this pod while it leads, and removes it from the lock's other replicas.

    Another application may use the same label, so each replica marks its pod with an annotation.
    """

    def __init__(self, client: Client, label: PodLabel, lock: str, retry: float) -> None:
        # One pod may take part in several elections, so each has an annotation of its own.
        self._mark = f"tenure.dev/replica-{hashlib.sha256(lock.encode()).hexdigest()[:16]}"
        self._lock = lock
        self._last_leader: str | None = None
        self._strangers: set[str] = set()
        self._client = client
        self._label = label
        self._retry = retry
        self._path = PODS.path(label.namespace)
        self._selector = {"labelSelector": f"{label.key}={label.value}"}
        self._task: asyncio.Task[None] | None = None
        self._leading = False

    async def check(self) -> None:
        """Mark this pod as a replica. Refuse one that does not exist, or may not be patched."""
        try:
            await self._patch(self._label.pod, {}, Retry.STARTING)
            await self._labelled(Retry.STARTING)
        except ApiError as error:
            if error.body and error.status in (403, 404):
                hint = "; set POD_NAME and POD_NAMESPACE" if error.status == 404 else ""
                raise TenureError(f"{self._describe(error)}{hint}") from None
        except KubeError as error:
            log.warning("%s", self._describe(error))

    def note_leader(self, name: str) -> None:
        """Another replica leads. The lock shows its pod to be a replica, even without a mark."""
        self._last_leader = name

    def set_leading(self, leading: bool) -> None:
        if self._task:
            self._task.cancel()
        self._leading = leading
        self._task = asyncio.create_task(self._keep())

    async def close(self) -> None:
        if self._leading:
            self.set_leading(False)
        if self._task:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._task, LAST_ATTEMPT)

    async def _keep(self) -> None:
        # With one filter for both, each good `_settle` would reset it, and a lasting refusal of
        # the watch would be logged on every round.
        settling, watching = RepeatFilter(), RepeatFilter()
        while True:
            failures = settling
            try:
                version = await self._settle()
                if not self._leading:
                    return
                settling.recovered()
                failures = watching
                await self._wait_for_a_stray(version, watching)
            except KubeError as error:
                failures.warn(self._describe(error))
            await asyncio.sleep(self._retry)

    def _is_replica(self, pod: Object) -> bool:
        named = pod["metadata"]["name"] in (self._label.pod, self._last_leader)
        return named or self._mark in annotations_of(pod)

    async def _labelled(self, retry: Retry = Retry.READING) -> tuple[set[str], str]:
        """Return the names of this lock's replicas that have the label, and the list's version."""
        listed = await self._client.request(
            "GET", self._path, params=self._selector, accept=METADATA_LIST, retry=retry
        )
        pods = {pod["metadata"]["name"]: pod for pod in listed.get("items") or []}
        replicas = {name for name, pod in pods.items() if self._is_replica(pod)}
        strangers = pods.keys() - replicas
        if self._leading:
            for name in sorted(strangers - self._strangers):
                log.warning(
                    f"the pod {name} is no replica of {self._lock}, and keeps its label "
                    f"{self._label.key}={self._label.value}; make sure that your Service also "
                    "selects a label of your application"
                )
            self._strangers = strangers
        return replicas, listed["metadata"]["resourceVersion"]

    async def _settle(self) -> str:
        labelled, version = await self._labelled()
        own = {self._label.pod}
        # Clear before setting, so that a Service never routes to two.
        for name in labelled - own if self._leading else labelled & own:
            await self._patch(name, {self._label.key: None})
        if self._leading and not labelled & own:
            await self._patch(self._label.pod, {self._label.key: self._label.value})
        return version

    async def _wait_for_a_stray(self, version: str, failures: RepeatFilter) -> None:
        """A late patch from an old leader, or an edit by hand, can undo `_settle`."""
        params = self._selector | {"resourceVersion": version}
        async with self._client.watch(self._path, params=params) as events:
            failures.recovered()
            async for kind, pod in events:
                own = pod["metadata"]["name"] == self._label.pod
                if self._is_replica(pod) and own == (kind == "DELETED"):
                    return

    async def _patch(
        self, pod: str, labels: dict[str, str | None], retry: Retry = Retry.NEVER
    ) -> None:
        body = {"metadata": {"labels": labels, "annotations": {self._mark: self._lock}}}
        path = PODS.path(self._label.namespace, pod)
        await self._client.request("PATCH", path, body=body, content_type=MERGE_PATCH, retry=retry)

    def _describe(self, error: KubeError) -> str:
        label = self._label
        cause = explain_denial(error, PODS, label.namespace, ("list", "watch", "patch"))
        pod = f"{label.namespace}/{label.pod}"
        return f"cannot keep {label.key}={label.value} on {pod} alone: {cause}"
