"""What keeps a rollout's pods from running, in words that may go into a status."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime

from tenure import ApiError, Object, get_condition

STARTING = ("ContainerCreating", "PodInitializing", None)
LONGEST = 300
USUAL_START = 10


def unknown_fields(error: ApiError) -> list[str]:
    """Return the server's words for each field that its strict decoding did not know."""
    # What comes before these words may quote the object. `ctx.kube` has already cut it off.
    said = error.message.rpartition("strict decoding error: ")[2]
    strict = error.status == 400 and said.startswith("unknown field ")
    return re.findall(r'unknown field "[^"]*"', said) if strict else []


def describe_refusal(error: ApiError) -> str:
    """Describe a refusal, without any message that could quote the template's environment."""
    if unknown := unknown_fields(error):
        return f"{', '.join(unknown)[:LONGEST]}; correct the config"
    if error.status not in (400, 422) and "denied" not in error.message:
        return error.message
    fields = [cause["field"] for cause in error.details.get("causes") or [] if "field" in cause]
    suspects = ", ".join(fields) or "the template and the admission rules"
    return f"refused with {error.status}; check {suspects}"


def lost_since(pod: Object) -> float | None:
    """Return when the pod's node was found dead, if it was.

    The node controller then marks the pod as not ready, but only a kubelet updates its containers.
    """
    status = pod.get("status") or {}
    ready = get_condition(status, "Ready") or {}
    stale = (get_condition(status, "ContainersReady") or {}).get("status") == "True"
    if ready.get("status") != "False" or not stale or pod["spec"].get("readinessGates"):
        return None
    since = ready.get("lastTransitionTime")
    return _time(since) if since else None


def _time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _waiting_reasons(pod: Object) -> list[str | None]:
    containers = (pod.get("status") or {}).get("containerStatuses") or []
    return [((each.get("state") or {}).get("waiting") or {}).get("reason") for each in containers]


def obstacle(rollout: Object, pods: Iterable[Object], now: float) -> str:
    """Name the first thing that holds up the rollout or one of its pods, if anything does."""
    pods = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    found = [f"pod {pod['metadata']['name']} {fault}" for pod in pods for fault in _faults(pod)]
    # Only a pod's events tell of a missing volume or network.
    found += [
        f"pod {pod['metadata']['name']} is still being created; its events say why"
        for pod in pods
        if "ContainerCreating" in _waiting_reasons(pod)
        and now - _time(pod["metadata"]["creationTimestamp"]) >= USUAL_START
    ]
    if refused := get_condition(rollout.get("status"), "ReplicaFailure"):
        message = refused.get("message", "")
        # Any other refusal could quote the template's environment.
        harmless = "is forbidden: " in message and "denied" not in message
        look = f"see kubectl describe rc {rollout['metadata']['name']}"
        # The refused pod's name is new each time, and would rewrite the status each time.
        found.insert(0, f"its pods are refused: {message.partition(': ')[2] if harmless else look}")
    return next(iter(found), "")[:LONGEST]


def _faults(pod: Object) -> Iterator[str]:
    status = pod.get("status") or {}
    if lost_since(pod):
        yield f"is on the node {pod['spec'].get('nodeName')}, which has stopped reporting"
    if (scheduled := get_condition(status, "PodScheduled") or {}).get("status") == "False":
        yield f"cannot be scheduled: {scheduled.get('message') or scheduled.get('reason')}"
    probed = {each["name"] for each in pod["spec"]["containers"] if "readinessProbe" in each}
    probed |= {each["name"] for each in pod["spec"]["containers"] if "startupProbe" in each}
    for each in (*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])):
        state, name = each.get("state") or {}, each["name"]
        waiting = state.get("waiting") or {}
        if "Image" in waiting.get("reason", ""):
            yield f"cannot get the image {each.get('image')}"
        elif waiting.get("reason") == "CrashLoopBackOff":
            yield f"has a container, {name}, that keeps crashing"
        elif waiting.get("reason") not in STARTING:
            # The runtime's own message can quote a command, with its variables filled in.
            missing = waiting["reason"] == "CreateContainerConfigError" and waiting.get("message")
            why = missing or waiting["reason"]
            yield f"cannot start the container {name}: {why}"
        elif "running" in state and not each.get("ready") and name in probed:
            yield f"has not passed the probe of its container {name}"
