"""OpenShift's names for a rollout's objects, labels and annotations, and reading them.

A rollout is the ReplicationController of one version of a DeploymentConfig.
"""

from enum import StrEnum

import msgspec

from tenure import Object
from tenure.objects import Resource

CONFIGS = Resource("apps.openshift.io", "v1", "deploymentconfigs", "DeploymentConfig")
CONTROLLERS = Resource("", "v1", "replicationcontrollers", "ReplicationController")

# This key is a label as well as an annotation.
CONFIG_NAME = "openshift.io/deployment-config.name"
VERSION = "openshift.io/deployment-config.latest-version"
ENCODED_CONFIG = "openshift.io/encoded-deployment-config"
PHASE = "openshift.io/deployment.phase"
CANCELLED = "openshift.io/deployment.cancelled"
REASON = "openshift.io/deployment.status-reason"
REPLICAS = "openshift.io/deployment.replicas"
DESIRED_REPLICAS = "kubectl.kubernetes.io/desired-replicas"
ROLLOUT_NAME = "openshift.io/deployment.name"
# The prefix of `.name`, `.created-at`, `.started-at` and `.completed-at`.
DEPLOYER_POD = "openshift.io/deployer-pod"
IGNORE = "deploy.openshift.io/deployer-pod.ignore"
# When a rollout began to wait for its pod. `oc rollout retry` reuses rollouts, so age won't do.
WAITING_SINCE = "tenure.dev/waiting-since"
# The label of deployer and hook pods.
POD_FOR = "openshift.io/deployer-pod-for.name"
HOOK_TYPE = f"{DEPLOYER_POD}.type"
HOOKS = ("pre", "mid", "post")

NAME_VARIABLE, NAMESPACE_VARIABLE = "OPENSHIFT_DEPLOYMENT_NAME", "OPENSHIFT_DEPLOYMENT_NAMESPACE"
DEFAULT_TIMEOUT = 600
# Why Progressing is False: the server refused an object, or the config itself must be corrected.
CREATE_ERROR, INVALID = "ReplicationControllerCreateError", "InvalidConfig"


class Phase(StrEnum):
    """How far a rollout has come, as its phase annotation says."""

    NEW = "New"
    PENDING = "Pending"
    RUNNING = "Running"
    COMPLETE = "Complete"
    FAILED = "Failed"


def notes(obj: Object) -> dict[str, str]:
    """Return the annotations of `obj`."""
    return obj["metadata"].get("annotations") or {}


def phase_of(rollout: Object) -> str:
    return notes(rollout).get(PHASE, Phase.NEW)


def is_over(rollout: Object) -> bool:
    return phase_of(rollout) in (Phase.COMPLETE, Phase.FAILED)


def is_cancelled(rollout: Object) -> bool:
    return notes(rollout).get(CANCELLED, "").lower() == "true"


def version_of(rollout: Object) -> int:
    text = notes(rollout).get(VERSION, "")
    return int(text) if text.isdecimal() and len(text) < 19 else 0


def last_good(rollouts: list[Object]) -> Object | None:
    complete = (each for each in rollouts if phase_of(each) == Phase.COMPLETE)
    return max(complete, key=version_of, default=None)


def config_in(rollout: Object) -> Object | None:
    """Return the config as it was when the rollout began, or None if that record is unusable."""
    try:
        config = msgspec.json.decode(notes(rollout).get(ENCODED_CONFIG, ""), type=Object)
        return config if config["spec"]["template"]["spec"]["containers"] else None
    except (msgspec.DecodeError, KeyError, TypeError):
        return None


def strategy_of(config: Object) -> Object:
    return config["spec"].get("strategy") or {}


def recreates(config: Object) -> bool:
    return strategy_of(config).get("type") == "Recreate"


def is_observed(rollout: Object) -> bool:
    """Whether the replication controller has acted on the latest change to the rollout's size."""
    seen = (rollout.get("status") or {}).get("observedGeneration", 0)
    return bool(seen >= rollout["metadata"].get("generation", 0))


def parameters_of(config: Object) -> Object:
    """Return the strategy's `rollingParams` or `recreateParams`. A Custom strategy has neither."""
    kind = strategy_of(config).get("type") or "Rolling"
    return {} if kind == "Custom" else strategy_of(config).get(f"{kind.lower()}Params") or {}


def timeout_of(config: Object) -> int:
    return int(parameters_of(config).get("timeoutSeconds") or DEFAULT_TIMEOUT)


def owned_by(owner: Object, *, controller: bool = True) -> list[Object]:
    reference = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [
        {
            "apiVersion": owner["apiVersion"],
            "kind": owner["kind"],
            **reference,
            "controller": controller,
        }
    ]
