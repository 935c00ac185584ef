"""The controller of DeploymentConfigs."""

import time
from dataclasses import replace

from tenure import ApiError, Context, Manager, Object, TenureError, key_of
from tenure.deployer import names, rivals
from tenure.deployer.names import is_over, version_of
from tenure.deployer.objects import Options, deployer_pod_name, restricted
from tenure.deployer.obstacles import describe_refusal, unknown_fields
from tenure.deployer.status import status_of
from tenure.deployer.steps import Create, Delete, Patch, Snapshot, Step, next_step
from tenure.log import log
from tenure.objects import is_owned_by, join_key, owners_of

# Time limits run out, and the application's pods are not cached, so a running rollout is polled.
LOOK_AGAIN = 3


def _config_of(obj: Object) -> list[str]:
    metadata = obj["metadata"]
    name = names.notes(obj).get(names.CONFIG_NAME) or metadata["labels"].get(names.CONFIG_NAME)
    return [join_key(metadata["namespace"], name)] if name else []


class Deployer:
    """Carries out the steps that `next_step` chooses for each DeploymentConfig.

    The caches only show whether a step is due. The step itself is chosen from a fresh read.
    """

    def __init__(self, manager: Manager, options: Options) -> None:
        self.options = options
        indexes = {"config": _config_of}
        self._rollouts = manager.cache(
            names.CONTROLLERS.plural, labels=names.CONFIG_NAME, indexes=indexes
        )
        self._pods = manager.cache("pods", labels=names.POD_FOR, indexes=indexes)
        watches = {self._rollouts: _config_of, self._pods: _config_of}
        manager.controller(f"{names.CONFIGS.name}/v1", watches=watches)(self.reconcile)

    async def reconcile(self, config: Object, ctx: Context) -> None:
        key, home = key_of(config), config["metadata"]["namespace"]
        state = _snapshot(
            config,
            self._rollouts.list("config", key, namespace=home),
            self._pods.list("config", key, namespace=home),
        )
        state = await _with_application_pods(state, ctx)
        while next_step(state, self.options):
            if not (fresh := await self._read_fresh(config, ctx)):
                return
            state = fresh
            if step := next_step(state, self.options):
                await self._take(step, state, ctx)
        await self._report(state, ctx)
        if state.one_to_grow or not all(map(is_over, state.rollouts)):
            ctx.requeue(LOOK_AGAIN)

    async def _read_fresh(self, cached: Object, ctx: Context) -> Snapshot | None:
        """Read past the caches: a pod that only a cache lacks would fail a good rollout."""
        config = await ctx.kube.fresh(cached)
        if not config or "deletionTimestamp" in config["metadata"]:
            return None
        name, namespace = config["metadata"]["name"], config["metadata"]["namespace"]
        rollouts = await ctx.kube.list(
            names.CONTROLLERS.plural, namespace, labels=f"{names.CONFIG_NAME}={name}"
        )
        pods = []
        if rollouts:
            selector = f"{names.POD_FOR} in ({','.join(r['metadata']['name'] for r in rollouts)})"
            pods = await ctx.kube.list("pods", namespace, labels=selector)
        listed = {pod["metadata"]["name"] for pod in pods}
        for missing in {deployer_pod_name(r) for r in rollouts if not is_over(r)} - listed:
            pods += filter(None, [await ctx.kube.get("pods", missing, namespace)])
        return await _with_application_pods(_snapshot(config, rollouts, pods), ctx)

    async def _take(self, step: Step, state: Snapshot, ctx: Context) -> None:
        match step:
            case Create(obj):
                what = f"{obj['kind']} {obj['metadata']['name']}"
                try:
                    await _create(obj, ctx)
                except ApiError as error:
                    message = f"cannot create {what}: {describe_refusal(error)}"
                    ctx.event(state.config, "FailedCreate", message, warning=True)
                    reason = names.INVALID if unknown_fields(error) else names.CREATE_ERROR
                    await self._report(state, ctx, (reason, message))
                    raise TenureError(message) from None
                self._tell(state, ctx, "DeploymentCreated", f"created {what}")
            case Patch(obj, patch, event):
                guard = {"resourceVersion": obj["metadata"]["resourceVersion"]}
                await ctx.kube.patch(obj, patch | {"metadata": patch.get("metadata", {}) | guard})
                if event:
                    self._tell(state, ctx, *event)
            case Delete(obj):
                await ctx.kube.delete(obj)

    def _tell(self, state: Snapshot, ctx: Context, reason: str, message: str) -> None:
        log.info("%s: %s", key_of(state.config), message)
        ctx.event(state.config, reason, message, warning=reason == "RolloutFailed")

    async def _report(
        self, state: Snapshot, ctx: Context, refusal: tuple[str, str] | None = None
    ) -> None:
        config, status = state.config, status_of(state, refusal)
        generation = config["metadata"]["generation"]
        if status | {"observedGeneration": generation} != config.get("status"):
            # The status is no subresource, so this write raises the generation too.
            await ctx.kube.replace(
                config | {"status": status | {"observedGeneration": generation + 1}}
            )


async def _create(obj: Object, ctx: Context) -> None:
    try:
        await ctx.kube.create(obj)
    except ApiError as error:
        # A custom image may need root, so it is confined only where the namespace demands that.
        if obj["kind"] != "Pod" or "violates PodSecurity" not in error.message:
            raise
        await ctx.kube.create(restricted(obj))


async def _with_application_pods(state: Snapshot, ctx: Context) -> Snapshot:
    namespace = state.config["metadata"]["namespace"]
    if state.one_to_grow:
        running = []
        for labels in rivals.selectors(state.config):
            running += await ctx.kube.list(
                "pods", namespace, labels=labels, fields=rivals.UNFINISHED
            )
        return replace(state, running=running)
    if not (latest := state.latest) or is_over(latest) or not latest["spec"]["replicas"]:
        return state
    name = latest["metadata"]["name"]
    pods = await ctx.kube.list("pods", namespace, labels=f"deployment={name}")
    return replace(state, new_pods=pods)


def _snapshot(config: Object, rollouts: list[Object], pods: list[Object]) -> Snapshot:
    """Keep the config's own rollouts and ownerless ones, but not those of a deleted namesake."""
    own = [r for r in rollouts if is_owned_by(r, config["metadata"]["uid"]) or not owners_of(r)]
    by_name = {pod["metadata"]["name"]: pod for pod in pods}
    return Snapshot(config, sorted(own, key=version_of), by_name, time.time())
