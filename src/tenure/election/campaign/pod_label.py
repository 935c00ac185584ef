"""Keeping a label on the leader's pod alone. It routes traffic, and never affects a term."""

import asyncio
from contextlib import suppress

from tenure.election.campaign.patience import patiently
from tenure.election.settings import PodLabel
from tenure.errors import TenureError
from tenure.kube.client import MERGE_PATCH, METADATA_LIST, Client
from tenure.kube.errors import ApiError, KubeError
from tenure.kube.resources import PODS
from tenure.kube.rights import explain_denial
from tenure.log import RepeatFilter, log

LAST_ATTEMPT = 2.0


class Labeller:
    """Sets the label on this pod while it leads, and removes the label from every other pod."""

    def __init__(self, client: Client, label: PodLabel, retry: float) -> None:
        self._client = client
        self._label = label
        self._retry = retry
        self._path = PODS.path(label.namespace)
        self._selector = {"labelSelector": f"{label.key}={label.value}"}
        self._task: asyncio.Task[None] | None = None
        self._leading = False

    async def check(self) -> None:
        """Refuse a pod that does not exist, or that may not be patched."""
        try:
            await patiently(lambda: self._patch(self._label.pod, {}, {"dryRun": "All"}))
            await patiently(self._labelled)
        except ApiError as error:
            if error.body and error.status in (403, 404):
                hint = "; set POD_NAME and POD_NAMESPACE" if error.status == 404 else ""
                raise TenureError(f"{self._describe(error)}{hint}") from None
        except KubeError as error:
            log.warning("%s", self._describe(error))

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

    async def _labelled(self) -> tuple[set[str], str]:
        pods = await self._client.request(
            "GET", self._path, params=self._selector, accept=METADATA_LIST
        )
        names = {pod["metadata"]["name"] for pod in pods.get("items") or []}
        return names, pods["metadata"]["resourceVersion"]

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
                if (pod["metadata"]["name"] == self._label.pod) == (kind == "DELETED"):
                    return

    async def _patch(
        self, pod: str, labels: dict[str, str | None], params: dict[str, str] | None = None
    ) -> None:
        path, body = PODS.path(self._label.namespace, pod), {"metadata": {"labels": labels}}
        await self._client.request(
            "PATCH", path, params=params, body=body, content_type=MERGE_PATCH
        )

    def _describe(self, error: KubeError) -> str:
        label = self._label
        cause = explain_denial(error, PODS, label.namespace, ("list", "watch", "patch"))
        pod = f"{label.namespace}/{label.pod}"
        return f"cannot keep {label.key}={label.value} on {pod} alone: {cause}"
