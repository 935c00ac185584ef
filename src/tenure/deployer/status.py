"""A config's status, from its rollouts."""

import copy

from tenure import Object, set_condition
from tenure.deployer import names
from tenure.deployer.mistakes import mistake_in
from tenure.deployer.names import Phase, phase_of
from tenure.deployer.rolling import bounds
from tenure.deployer.steps import Snapshot, without_image
from tenure.objects import remove_condition


def status_of(state: Snapshot, refusal: tuple[str, str] | None = None) -> Object:
    """Return the config's status. `refusal` is the reason and message of a refused creation."""
    config, latest = state.config, state.latest
    status = copy.deepcopy(config.get("status") or {})

    def total(field: str, rollouts: list[Object] = state.rollouts) -> int:
        return sum((each.get("status") or {}).get(field, 0) for each in rollouts)

    available, asked = (
        total("availableReplicas"),
        sum(r["spec"]["replicas"] for r in state.rollouts),
    )
    status |= {
        "latestVersion": state.latest_version,
        "replicas": total("replicas"),
        "updatedReplicas": total("replicas", [latest] if latest else []),
        "readyReplicas": total("readyReplicas"),
        "availableReplicas": available,
        "unavailableReplicas": max(asked - available, 0),
        "selector": f"deploymentconfig={config['metadata']['name']}",
    }
    fewest = config["spec"].get("replicas", 1)
    if fewest and names.strategy_of(config).get("type") in (None, "Rolling"):
        fewest = max(bounds(fewest, names.parameters_of(config)).fewest, 1)
    enough = available >= fewest
    reason = "MinimumReplicasAvailable" if enough else "MinimumReplicasUnavailable"
    rival = state.in_the_way
    waits = f"the last complete version gets its replicas once {rival} has stopped" if rival else ""
    set_condition(status, "Available", enough, reason, waits)
    if refusal:
        set_condition(status, "Progressing", False, *refusal)
    elif config["spec"].get("paused"):
        set_condition(status, "Progressing", None, "DeploymentConfigPaused", "it is paused")
    elif mistake := mistake_in(config):
        set_condition(status, "Progressing", False, names.INVALID, mistake)
    elif blank := without_image(config):
        message = f"the container {blank[0]} has no image; set one"
        set_condition(status, "Progressing", False, "ImageMissing", message)
    elif latest:
        set_condition(status, "Progressing", *_progress(state, latest))
    if unsupported := _unsupported(config):
        set_condition(status, "Supported", False, *unsupported)
    else:
        remove_condition(status, "Supported")
    return status


def _progress(state: Snapshot, rollout: Object) -> tuple[bool | None, str, str]:
    name, phase = f'replication controller "{rollout["metadata"]["name"]}"', phase_of(rollout)
    if phase == Phase.COMPLETE:
        return True, "NewReplicationControllerAvailable", f"{name} successfully rolled out"
    if phase == Phase.FAILED:
        reason = "RolloutCancelled" if names.is_cancelled(rollout) else "ProgressDeadlineExceeded"
        # A stored reason may name a log, whose pod can be gone by now.
        why = names.notes(rollout).get(names.REASON, "").partition("; see kubectl -n")[0]
        return False, reason, f"{name} has failed: {why}{_log_to_read(state.pods_of(rollout), why)}"
    waits = f": {fault}" if (fault := state.obstacle(rollout)) else ""
    if phase == Phase.RUNNING:
        return True, "ReplicationControllerUpdated", f"{name} is progressing{waits}"
    return None, "NewReplicationControllerCreated", f"{name} is waiting for its deployer pod{waits}"


def _log_to_read(pods: list[Object], why: str) -> str:
    """Point to a failed pod that still exists: the hook that `why` names, or else the deployer."""
    failed = {
        pod["metadata"]["name"]: pod["metadata"]["namespace"]
        for pod in pods
        if pod.get("status", {}).get("phase") == "Failed"
        and "deletionTimestamp" not in pod["metadata"]
        and (pod["metadata"]["name"] in why or pod["metadata"]["name"].endswith("-deploy"))
    }
    return f"; see kubectl -n {failed[max(failed)]} logs {max(failed)}" if failed else ""


def _unsupported(config: Object) -> tuple[str, str] | None:
    """Return the reason for the first unsupported feature, and the advice for all of them."""
    found = {}
    if any(each.get("type") == "ImageChange" for each in config["spec"].get("triggers") or []):
        advice = "image triggers are not supported; set the images yourself"
        found["ImageTriggersNotSupported"] = advice
    hooks = (names.parameters_of(config).get(when) or {} for when in names.HOOKS)
    if any(hook.get("tagImages") for hook in hooks):
        found["TagImagesNotSupported"] = "tagImages is not supported, and is skipped"
    return (next(iter(found)), "; ".join(found.values())) if found else None
