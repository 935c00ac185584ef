"""What a deployer pod runs. The pod needs no leader, and each of its requests can be repeated."""

import asyncio
import re
from collections.abc import Callable
from math import ceil

from tenure import ApiError, TenureError
from tenure.deployer import names, rivals
from tenure.deployer.names import CONTROLLERS, version_of
from tenure.deployer.objects import hook_pod
from tenure.deployer.obstacles import describe_refusal, unknown_fields
from tenure.deployer.rolling import Size, bounds, next_sizes
from tenure.kube.client import MERGE_PATCH
from tenure.kube.objects import is_owned_by
from tenure.kube.resources import PODS, Object
from tenure.kube.throttle import Throttle

POLL = 0.25


class RolloutFailed(TenureError):
    """The rollout timed out, was cancelled, or had a hook fail."""


class Reached(Exception):
    """The rollout has come as far as `--until` asks."""


def parse_milestone(text: str) -> str:
    if not re.fullmatch(r"start|pre|mid|[1-9]?[0-9]%|100%", text):
        raise TenureError(f"--until cannot be {text[:40]!r}; give start, pre, mid, or 0% to 100%")
    return text


class Rollout:
    """Carries out one rollout: runs the hooks, and moves the replicas to the new version."""

    def __init__(
        self,
        api: Throttle,
        namespace: str,
        name: str,
        say: Callable[[str], None],
        until: str | None,
    ) -> None:
        self._until = until
        self._api = api
        self._namespace = namespace
        self._name = name
        self._say = say
        self._loop = asyncio.get_running_loop()

    async def run(self) -> None:
        try:
            await self._run()
        except Reached:
            self._say(f"reached {self._until}")

    def _passing(self, *milestones: str) -> None:
        if self._until in milestones:
            raise Reached

    def _pods_to_stop_at(self) -> int | None:
        share = int(self._until[:-1]) if self._until and self._until.endswith("%") else 100
        return ceil(self._desired * share / 100) if share < 100 else None

    async def _run(self) -> None:
        self._rollout = await self._get(self._name)
        if not (config := names.config_in(self._rollout)):
            raise TenureError(f"{self._name} is no rollout: it lacks {names.ENCODED_CONFIG}")
        self._config, self._parameters = config, names.parameters_of(config)
        self._timeout = names.timeout_of(config)
        desired = names.notes(self._rollout).get(names.DESIRED_REPLICAS, "")
        self._desired = int(desired) if desired.isdecimal() else config["spec"].get("replicas", 1)
        kind = names.strategy_of(config).get("type") or "Rolling"
        if kind == "Custom":
            raise TenureError("a Custom strategy needs customParams.image or customParams.command")

        params = {"labelSelector": f"{names.CONFIG_NAME}={config['metadata']['name']}"}
        listed = await self._api.request("GET", CONTROLLERS.path(self._namespace), params=params)
        older = [each for each in listed["items"] if version_of(each) < version_of(self._rollout)]
        source = names.last_good(older)
        for each in older:
            if each is not source and each["spec"]["replicas"]:
                await self._scale(each["metadata"]["name"], 0)
        self._passing("start")
        await self._hook("pre")
        self._passing("pre")
        if kind == "Recreate":
            await self._recreate(source, older)
        elif source:
            await self._roll(source["metadata"]["name"])
        else:
            await self._bring_up_all()
        if self._until:
            raise Reached
        await self._hook("post")
        self._say("the rollout is complete")

    async def _recreate(self, source: Object | None, older: list[Object]) -> None:
        if source:
            await self._scale(source["metadata"]["name"], 0)
        for each in older:
            # Until it has seen its new size, a replication controller may still make a pod.
            await self._old_size(each["metadata"]["name"])
        await self._await_exit()
        self._passing("0%")
        await self._hook("mid")
        self._passing("mid")
        await self._bring_up(min(1, self._desired))
        await self._bring_up_all()

    async def _bring_up_all(self) -> None:
        self._passing("mid")
        count = self._pods_to_stop_at()
        await self._bring_up(self._desired if count is None else count)

    async def _await_exit(self) -> None:
        limit = self._loop.time() + self._timeout
        while left := await self._rivals():
            if self._loop.time() > limit:
                raise RolloutFailed(
                    f"the old pod {left[0]} has not exited after {self._timeout}s; "
                    "check its node, or raise timeoutSeconds"
                )
            await self._pause()

    async def _rivals(self) -> list[str]:
        path, pods = PODS.path(self._namespace), []
        for labels in rivals.selectors(self._config):
            params = {"labelSelector": labels, "fieldSelector": rivals.UNFINISHED}
            pods += (await self._api.request("GET", path, params=params))["items"]
        return rivals.rivals(self._rollout, self._config, pods)

    async def _bring_up(self, count: int) -> None:
        # An earlier run, with --until, may have come further.
        if (await self._get(self._name))["spec"]["replicas"] < count:
            await self._scale(self._name, count)
        limit = self._loop.time() + self._timeout
        while (available := (await self._size(self._name)).available) < count:
            if self._loop.time() > limit:
                raise RolloutFailed(
                    f"only {available} of {count} pods were available after {self._timeout}s"
                )
            await asyncio.sleep(POLL)

    async def _roll(self, source: str) -> None:
        self._passing("mid", "0%")
        limits, stop_at = bounds(self._desired, self._parameters), self._pods_to_stop_at()
        self._say(
            f"keeping at least {limits.fewest} pods available, and at most {limits.most} in all"
        )
        enough = limits.desired if self._until else max(limits.fewest, min(limits.desired, 1))
        best, limit = 0, self._loop.time() + self._timeout
        while True:
            old, new = await self._old_size(source), await self._size(self._name)
            if not old.asked and new.asked == limits.desired and new.available >= enough:
                return
            shrunk, grown = next_sizes(limits, old, new)
            if stop_at is not None:
                if new.available >= stop_at:
                    return
                grown = max(new.asked, min(grown, stop_at))
                shrunk = min(old.asked, max(shrunk, limits.desired - stop_at))
            if grown != new.asked:
                await self._scale(self._name, grown)
            if shrunk != old.asked:
                await self._scale(source, shrunk)
            if (moved := (shrunk, grown) != (old.asked, new.asked)) or new.available > best:
                best, limit = max(best, new.available), self._loop.time() + self._timeout
            elif self._loop.time() > limit:
                raise RolloutFailed(f"no new pod became available for {self._timeout}s")
            await asyncio.sleep(
                self._parameters.get("updatePeriodSeconds", POLL) if moved else POLL
            )

    async def _hook(self, when: str) -> None:
        hook = self._parameters.get(when) or {}
        if hook.get("tagImages"):
            self._say(f"warning: tagImages is not supported, so the {when} hook skips it")
        if not hook.get("execNewPod"):
            return
        try:
            await self._run_hook(when, hook)
        except HookFailed as failure:
            if hook["failurePolicy"] != "Ignore":
                raise RolloutFailed(f"the {when} hook failed: {failure}") from None
            self._say(f"the {when} hook failed, and is ignored: {failure}")

    async def _run_hook(self, when: str, hook: Object) -> None:
        if not (pod := hook_pod(self._rollout, self._config, when, hook)):
            raise HookFailed("its containerName must name a container of the template")
        name = pod["metadata"]["name"]
        self._say(f"running the {when} hook in the pod {name}")
        try:
            strict = {"fieldValidation": "Strict"}
            await self._api.request("POST", PODS.path(self._namespace), body=pod, params=strict)
        except ApiError as error:
            if unknown_fields(error):
                raise RolloutFailed(f"the {when} hook has an {describe_refusal(error)}") from None
            # The pod's name is fixed, so a conflict means that the hook has already been started.
            # A quota's 409 says nothing about the hook, so the failure policy does not apply.
            if error.status >= 500 or (error.status == 409 and not error.is_conflict(PODS)):
                raise
            if not error.is_conflict(PODS):
                raise HookFailed(f"its pod was refused: {describe_refusal(error)}") from None
        limit = self._loop.time() + self._timeout
        while True:
            try:
                pod = await self._api.request("GET", PODS.path(self._namespace, name))
            except ApiError as error:
                # After any other error the hook may still run, so the rollout must not go on.
                if not error.is_missing(PODS):
                    raise
                raise HookFailed(f"its pod {name} was deleted") from None
            phase = pod.get("status", {}).get("phase")
            if not is_owned_by(pod, self._rollout["metadata"]["uid"]):
                raise HookFailed(f"an unrelated pod is called {name}; delete it")
            if phase == "Failed":
                raise HookFailed(f"its pod {name} ended with an error")
            if phase == "Succeeded":
                return
            # The hook might still start, so not even the policy Ignore lets the rollout go on.
            if phase != "Running" and self._loop.time() > limit:
                raise RolloutFailed(f"the {when} hook did not start within {self._timeout}s")
            await self._pause()

    async def _pause(self) -> None:
        await asyncio.sleep(POLL)
        await self._get(self._name)

    async def _get(self, name: str) -> Object:
        found = await self._api.request("GET", CONTROLLERS.path(self._namespace, name))
        if name == self._name and (names.is_cancelled(found) or names.is_over(found)):
            raise RolloutFailed(f"the rollout {name} was cancelled, or is already over")
        return found

    async def _old_size(self, name: str) -> Size:
        try:
            return await self._size(name)
        except ApiError as error:
            if not error.is_missing(CONTROLLERS):
                raise
            return Size(0, 0, 0)

    async def _size(self, name: str) -> Size:
        """Return a version's counts, once its status reflects the latest change to its spec."""
        limit = self._loop.time() + self._timeout
        while True:
            found = await self._get(name)
            if names.is_observed(found):
                status = found.get("status") or {}
                counts = (status.get(key, 0) for key in ("replicas", "availableReplicas"))
                return Size(found["spec"]["replicas"], *counts)
            if self._loop.time() > limit:
                raise RolloutFailed(
                    f"kube-controller-manager has not acted on {name}; check that it runs"
                )
            await asyncio.sleep(POLL / 5)

    async def _scale(self, name: str, count: int) -> None:
        self._say(f"scaling {name} to {count}")
        path = CONTROLLERS.path(self._namespace, name, "scale")
        while True:
            body: Object = {"spec": {"replicas": count}}
            if name == self._name:
                # A request that arrives late must not start a version whose rollout has failed.
                version = (await self._get(name))["metadata"]["resourceVersion"]
                body["metadata"] = {"resourceVersion": version}
            try:
                await self._api.request("PATCH", path, body=body, content_type=MERGE_PATCH)
            except ApiError as error:
                if not error.is_conflict(CONTROLLERS):
                    raise
            else:
                return


class HookFailed(Exception):
    """A hook did not succeed. The hook's failure policy decides whether the rollout fails too."""
