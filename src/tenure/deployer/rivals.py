"""The pods that must have exited before a Recreate strategy may start a version."""

from collections.abc import Iterable

from tenure import Object
from tenure.deployer import names
from tenure.objects import is_owned_by

# A pod that is being deleted counts: only its kubelet knows whether it has stopped.
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


def selectors(config: Object) -> tuple[str, str]:
    """Return the label selectors that find a config's application pods, and all hook pods."""
    return f"deploymentconfig={config['metadata']['name']}", names.HOOK_TYPE


def rivals(rollout: Object, config: Object, pods: Iterable[Object]) -> list[str]:
    """Name the config's pods that belong to any version but `rollout`.

    The owner decides, since a config that was deleted and made again reuses its versions' names.
    """
    return sorted(
        pod["metadata"]["name"]
        for pod in pods
        if names.notes(pod).get(names.CONFIG_NAME) == config["metadata"]["name"]
        and not is_owned_by(pod, rollout["metadata"]["uid"])
    )
