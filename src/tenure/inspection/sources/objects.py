"""Turning a Kubernetes object, from a cluster or a file, into facts."""

import re

from tenure.admin.namespaces.explain import service_name, unavailable
from tenure.deployer.names import POD_FOR
from tenure.inspection.evidence import (
    Container,
    ElectionEvent,
    Evidence,
    MixedStorage,
    Node,
    Pod,
    Source,
    Terminating,
    UnavailableApi,
    What,
)
from tenure.inspection.sources.shapes import locks_in
from tenure.inspection.sources.workloads import WORKLOAD_KINDS, master_addresses
from tenure.inspection.times import parse_time
from tenure.kube.objects import owners_of
from tenure.kube.resources import Object

LOCK_KINDS = {"Lease": "leases", "ConfigMap": "configmaps", "Endpoints": "endpoints"}
CONTENT_REMAINING = "NamespaceContentRemaining"
EVENT = re.compile(r"(?P<holder>.+) (?P<what>became leader|stopped leading)")


def absorb(evidence: Evidence, obj: Object, source: Source) -> bool:
    """Add the facts in `obj` to the evidence. Return False if none bears on elections."""
    try:
        match obj.get("kind"):
            case "Pod":
                evidence.pods.append(pod := _pod(obj, source))
                if not pod.finished:
                    evidence.master_addresses += master_addresses(obj, pod.workload, source)
            case str(kind) if kind in WORKLOAD_KINDS:
                found = list(master_addresses(obj, str(obj["metadata"]["name"]), source))
                evidence.master_addresses += found
                return bool(found)
            case "Node":
                evidence.nodes.append(_node(obj, source))
            case "Namespace" | "APIService" | "CustomResourceDefinition":
                _absorb_obstacle(evidence, obj, source)
                return False
            case "Event":
                return _absorb_event(evidence, obj, source)
            case "Lease" if obj["metadata"].get("namespace") == "kube-node-lease":
                # A node's heartbeat is no election, but its renewal dates the capture.
                source.dated(parse_time((obj.get("spec") or {}).get("renewTime")))
                return False
            case str():
                locks = list(locks_in(obj, source))
                for lock in locks:
                    source.dated(lock.renew_time, (lock.namespace, lock.name))
                evidence.locks += locks
                return bool(locks)
            case _:
                return False
    except (AttributeError, KeyError, TypeError, ValueError):
        advice = "collect it again with kubectl get -o yaml"
        evidence.gap(f"{source.name}: a {obj['kind']} is malformed; {advice}")
        return False
    return True


def _pod(obj: Object, source: Source) -> Pod:
    metadata, spec, status = obj["metadata"], obj.get("spec") or {}, obj.get("status") or {}
    ips = [status.get("podIP"), *(entry["ip"] for entry in status.get("podIPs") or [])]
    return Pod(
        source,
        str(metadata.get("namespace") or "default"),
        str(metadata["name"]),
        uid=str(metadata.get("uid") or ""),
        node=str(spec.get("nodeName") or "") or None,
        ips=tuple(dict.fromkeys(map(str, filter(None, ips)))),
        hostname=str(spec.get("hostname") or "") or None,
        host_network=bool(spec.get("hostNetwork")),
        phase=str(status.get("phase") or ""),
        deleting=bool(metadata.get("deletionTimestamp")),
        workload=_workload(obj, spec),
        service_account=str(spec.get("serviceAccountName") or "default"),
        containers=tuple(
            Container(
                str(each.get("name")),
                tuple(map(str, [*(each.get("command") or []), *(each.get("args") or [])])),
            )
            for each in spec.get("containers") or []
        ),
    )


def _workload(pod: Object, spec: Object) -> str:
    name, labels = str(pod["metadata"]["name"]), pod["metadata"].get("labels") or {}
    if POD_FOR in labels:
        # A rollout owns its deployer and hook pods, but those pods are not replicas.
        return name
    for owner in owners_of(pod):
        if owner["kind"] != "Node":
            # Without the hash, a Deployment's old and new ReplicaSets count as one workload.
            return str(owner["name"]).removesuffix(f"-{labels.get('pod-template-hash')}")
    # A static pod is named after its node.
    if name.endswith(suffix := f"-{spec.get('nodeName')}"):
        return name.removesuffix(suffix)
    keys = ("app.kubernetes.io/instance", "app.kubernetes.io/name", "app", "component")
    return "/".join(str(labels[key]) for key in keys if key in labels) or name


def _node(obj: Object, source: Source) -> Node:
    metadata, status = obj["metadata"], obj.get("status") or {}
    aliases = [entry["address"] for entry in status.get("addresses") or []]
    aliases.append((metadata.get("labels") or {}).get("kubernetes.io/hostname"))
    return Node(source, str(metadata["name"]), tuple(map(str, filter(None, aliases))))


def _absorb_obstacle(evidence: Evidence, obj: Object, source: Source) -> None:
    name, status = str(obj["metadata"]["name"]), obj.get("status") or {}
    if len(versions := status.get("storedVersions") or []) > 1:
        evidence.mixed_storage.append(MixedStorage(source, name, list(map(str, versions))))
    elif obj["kind"] == "APIService" and (service := service_name(obj["spec"])):
        if condition := unavailable(obj):
            why = str(condition.get("message"))
            evidence.unavailable_apis.append(UnavailableApi(source, name, service, why))
    elif obj["kind"] == "Namespace" and (
        since := parse_time(obj["metadata"].get("deletionTimestamp"))
    ):
        # NamespaceContentRemaining is True for a while in every deletion, so it is no complaint.
        true = [each for each in status.get("conditions") or [] if each["status"] == "True"]
        complaints = [str(c.get("message")) for c in true if c["type"] != CONTENT_REMAINING]
        evidence.terminating.append(Terminating(source, name, since, complaints))


def _absorb_event(evidence: Evidence, obj: Object, source: Source) -> bool:
    """Read an Event of the core group or of events.k8s.io. Return whether it is an election's."""

    def time_of(*keys: str) -> float | None:
        return next(filter(None, (parse_time(obj.get(key)) for key in keys)), None)

    first = time_of("firstTimestamp", "deprecatedFirstTimestamp", "eventTime")
    last = time_of("lastTimestamp", "deprecatedLastTimestamp") or first
    last = last or parse_time((obj.get("metadata") or {}).get("creationTimestamp"))
    source.dated(last)
    message = EVENT.fullmatch(str(obj.get("message") or obj.get("note")))
    if obj.get("reason") != "LeaderElection" or not message:
        return False
    lock = obj.get("involvedObject") or obj["regarding"]
    what = What.ACQUIRED if message["what"] == "became leader" else What.STOPPED
    # A repeated event keeps only its first and its last time.
    for time in dict.fromkeys([first or last, last]):
        namespace = str(lock.get("namespace") or obj["metadata"].get("namespace") or "") or None
        event = ElectionEvent(source, namespace, str(lock["name"]), what, time, message["holder"])
        event.kind = LOCK_KINDS.get(lock.get("kind"))
        evidence.events.append(event)
    return True
