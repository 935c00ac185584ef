"""What a cluster does by itself: collecting garbage, and running workloads.

A sandbox's garbage collector learns of a new CRD only within 30 s, and it has no kubelet. So a
trial does their part at once, and waits for the rest of kube-controller-manager.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from tenure import Kube, TenureError
from tenure.kube.discovery import NotServed
from tenure.kube.errors import ApiError
from tenure.kube.objects import finalizers_of, now, owners_of, set_condition, true_condition
from tenure.kube.resources import Object

SCALED = ("Deployment", "ReplicaSet", "StatefulSet", "ReplicationController")
# The kinds whose status kube-controller-manager writes, at its own pace.
WORKLOADS = (
    *SCALED,
    "DaemonSet",
    "Job",
    "CronJob",
    "Pod",
    "PersistentVolumeClaim",
    "PodDisruptionBudget",
    "HorizontalPodAutoscaler",
)
OWN_FINALIZERS = ("kubernetes.io/", "batch.kubernetes.io/", "foregroundDeletion", "orphan")


async def present(kube: Kube, objects: Iterable[Object]) -> list[Object]:
    """Return those of `objects` that still exist, as they are now."""
    return [each for each in await asyncio.gather(*map(kube.fresh, objects)) if each]


async def left_by_workloads(
    kube: Kube, namespace: str, known: dict[str, Object], objects: list[Object]
) -> list[Object]:
    """The pods and ReplicaSets that may be left, if a `known` workload is not among `objects`."""
    gone = known.keys() - {obj["metadata"]["uid"] for obj in objects}
    if not any(is_built_in(known[uid], (*SCALED, "Job")) for uid in gone):
        return []
    kinds = ("replicasets.apps", "pods")
    return [obj for kind in kinds for obj in await kube.list(kind, namespace)]


async def collect_garbage(kube: Kube, objects: list[Object]) -> list[str]:
    """Delete the objects whose owners are all gone, and return their uids."""
    uids, collected = {obj["metadata"]["uid"] for obj in objects}, []

    async def exists(owner: Object, child: Object) -> bool:
        metadata = owner | {"namespace": child["metadata"].get("namespace")}
        with suppress(NotServed):
            return owner["uid"] in uids or bool(await kube.fresh(owner | {"metadata": metadata}))
        return True

    for obj in objects:
        if "deletionTimestamp" in obj["metadata"] or not (owners := owners_of(obj)):
            continue
        if not any([await exists(owner, obj) for owner in owners]):
            await kube.delete(obj)
            collected.append(obj["metadata"]["uid"])
    return collected


def unprocessed(objects: list[Object]) -> str:
    """Which object kube-controller-manager has yet to act on."""
    for obj in objects:
        metadata, status = obj["metadata"], obj.get("status") or {}
        what, finalizers = f"the {obj['kind']} {metadata['name']}", finalizers_of(obj)
        if "deletionTimestamp" in metadata:
            if finalizers and all(each.startswith(OWN_FINALIZERS) for each in finalizers):
                return f"{what} is waiting for its finalizer {finalizers[0]}"
            if is_built_in(obj, ["Namespace"]):
                return f"{what} is terminating"
        elif (is_built_in(obj, ["Job"]) and not status.keys() & {"startTime", "conditions"}) or (
            is_built_in(obj, SCALED) and status.get("observedGeneration") != metadata["generation"]
        ):
            return f"kube-controller-manager has not seen {what}"
    return ""


def is_built_in(obj: Object, kinds: Iterable[str]) -> bool:
    return obj["kind"] in kinds and "." not in obj["apiVersion"]


async def make_ready(kube: Kube, workload: Object) -> bool:
    """Do a kubelet's part for a workload's pods. Return whether its status shows that yet."""
    kind, status, spec = workload["kind"], workload.get("status") or {}, workload.get("spec", {})
    if not is_built_in(workload, (*SCALED, "Job", "Pod")):
        raise TenureError(
            f"a {kind} cannot be marked ready; give a Pod, a Job or one of {', '.join(SCALED)}"
        )
    pods = [workload]
    if kind != "Pod":
        wanted = spec["selector"].get("matchLabels") or spec["selector"]
        selector = ",".join(f"{k}={v}" for k, v in wanted.items() if isinstance(v, str))
        pods = await kube.list("pods", workload["metadata"]["namespace"], labels=selector)
    for pod in pods:
        if pod["status"]["phase"] == "Pending":
            running: Object = {
                "phase": "Succeeded" if kind == "Job" else "Running",
                "startTime": now(),
            }
            set_condition(running, "Ready", kind != "Job", "MarkedReady")
            with suppress(ApiError):
                await kube.patch(pod, {"status": running}, subresource="status")
    if kind in ("Pod", "Job"):
        return bool(true_condition(status, "Ready" if kind == "Pod" else "Complete"))
    counts = [status.get(field, 0) for field in ("replicas", "readyReplicas", "availableReplicas")]
    counts += [status.get("updatedReplicas", 0)] if kind in ("Deployment", "StatefulSet") else []
    return not unprocessed([workload]) and set(counts) == {spec["replicas"]}
