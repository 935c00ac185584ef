"""Turning a Kubernetes object, from a cluster or a file, into facts."""

import re

from tenure.admin.namespaces.explain import closed_webhooks, service_name, unavailable
from tenure.deployer.names import POD_FOR
from tenure.election.core.layout import OTHER_LAYOUT
from tenure.inspection.evidence import (
    Container,
    ElectionEvent,
    Evidence,
    MixedStorage,
    Node,
    Pod,
    Source,
    Taint,
    Terminating,
    Trouble,
    UnavailableApi,
    Waiting,
    What,
)
from tenure.inspection.sources import scopes, statuses
from tenure.inspection.sources.backends import readiness
from tenure.inspection.sources.old_apis import KINDS, minor_of, old_apis_of
from tenure.inspection.sources.shapes import HIDDEN, LOCK_KINDS, lease_of, locks_in
from tenure.inspection.sources.workloads import WORKLOAD_KINDS, master_addresses
from tenure.inspection.times import parse_time
from tenure.kube.objects import key_of, owners_of
from tenure.kube.resources import Object
from tenure.kube.troubles import REPORTER
from tenure.manifests.workload import MASTER_ROLES

CONTENT_REMAINING = "NamespaceContentRemaining"
EVENT = re.compile(r"(?P<holder>.+) (?P<what>became leader|stopped leading)")
WAITING = re.compile(r"(?P<holder>\S+) has (?P<shards>\w+ shards), and stands by")


def absorb(evidence: Evidence, obj: Object, source: Source) -> bool:
    """Add the facts in `obj` to the evidence. Return False if it has none that are wanted."""
    try:
        return _absorb_election(evidence, obj, source) | _absorb_for_scope(evidence, obj, source)
    except (AttributeError, KeyError, TypeError, ValueError):
        advice = "collect it again with kubectl get -o yaml"
        evidence.gap(f"{source.name}: a {obj['kind']} is malformed; {advice}")
        return False


def _absorb_for_scope(evidence: Evidence, obj: Object, source: Source) -> bool:
    if not (obj.get("kind") and obj.get("metadata")):
        return False
    found = list(old_apis_of(obj, source)) if evidence.scope.upgrade else []
    evidence.old_apis += found
    if kept := scopes.keeps(evidence.scope, obj, source):
        # A malformed object is refused here, where it can be named.
        key_of(obj), [service_name(h["clientConfig"]) for _, h in closed_webhooks([obj])]
        readiness(obj), [(obj.get(part) or {}).keys() for part in ("spec", "status")]
        evidence.objects.append((source, obj))
    return kept or (evidence.scope.upgrade and (bool(found) or obj["kind"] in KINDS))


def _absorb_election(evidence: Evidence, obj: Object, source: Source) -> bool:
    match obj.get("kind"):
        case "Pod" | "Node" | "Namespace" if "/" in str(obj.get("apiVersion")):
            # A custom resource may have the name of a core kind.
            return False
        case "Pod":
            evidence.pods.append(pod := _pod(obj, source))
            evidence.clues += statuses.pod_clues(pod)
            if not pod.finished:
                evidence.master_addresses += master_addresses(obj, pod.workload, source)
        case str(kind) if kind in WORKLOAD_KINDS:
            found = list(master_addresses(obj, str(obj["metadata"]["name"]), source))
            evidence.master_addresses += found
            return bool(found)
        case "Node":
            evidence.nodes.append(node := _node(obj, source))
            labels, minor = obj["metadata"].get("labels") or {}, minor_of(node.kubelet_version)
            # Any other kubelet may be several releases behind the control plane.
            if minor and any(role in labels for role in MASTER_ROLES):
                evidence.release = max(evidence.release or (0, ""), (minor, source.name))
            evidence.clues += statuses.node_clues(obj, source)
        case "Namespace" | "APIService" | "CustomResourceDefinition":
            _absorb_obstacle(evidence, obj, source)
            return evidence.scope.obstacles
        case "ClusterVersion":
            evidence.changes[:0] = statuses.changes_of(obj)
            evidence.cluster = evidence.cluster or str(obj["spec"].get("clusterID") or "")
            return False
        case "Infrastructure":
            evidence.cluster = str(obj["status"].get("infrastructureName") or evidence.cluster)
            return False
        case "Event":
            return _absorb_event(evidence, obj, source)
        case "Lease" if obj["metadata"].get("namespace") == "kube-node-lease":
            # A node's heartbeat is no election, but its renewal dates the capture.
            source.dated(lease_of(obj, source).renewed)
            return False
        case str():
            locks = list(locks_in(obj, source))
            for lock in locks:
                source.dated(lock.renewed, (lock.namespace, lock.name))
            evidence.locks += locks
            return bool(locks)
        case _:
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
        ips=_known(ips),
        exits=tuple(statuses.exits_of(status)),
        tolerations=tuple(map(_taint, spec.get("tolerations") or [])),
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
    version = str((status.get("nodeInfo") or {}).get("kubeletVersion") or "")
    taints = map(_taint, (obj.get("spec") or {}).get("taints") or [])
    barring = tuple(each for each in taints if each.effect != "PreferNoSchedule")
    return Node(source, str(metadata["name"]), _known(aliases), version, barring)


def _taint(entry: Object) -> Taint:
    key, value, effect = (str(entry.get(part) or "") for part in ("key", "value", "effect"))
    return Taint(key, None if entry.get("operator") == "Exists" else value, effect)


def _known(names: list[object]) -> tuple[str, ...]:
    """A support bundle gives every address the same stand-in."""
    return tuple(dict.fromkeys(str(name) for name in names if name and name != HIDDEN))


def _absorb_obstacle(evidence: Evidence, obj: Object, source: Source) -> None:
    name, status = str(obj["metadata"]["name"]), obj.get("status") or {}
    if len(versions := status.get("storedVersions") or []) > 1:
        evidence.mixed_storage.append(MixedStorage(source, name, list(map(str, versions))))
    elif obj["kind"] == "APIService" and (service := service_name(obj["spec"])):
        if condition := unavailable(obj):
            why = str(condition.get("message"))
            evidence.unavailable_apis.append(UnavailableApi(source, name, service, why))
    elif obj["kind"] == "Namespace" and (
        (since := parse_time(obj["metadata"].get("deletionTimestamp")))
        or status.get("phase") == "Terminating"
    ):
        for each in status.get("conditions") or []:
            source.dated(parse_time(each.get("lastTransitionTime")))
        # NamespaceContentRemaining is True for a while in every deletion, so it is no complaint.
        true = [each for each in status.get("conditions") or [] if each["status"] == "True"]
        complaints = [str(c.get("message")) for c in true if c["type"] != CONTENT_REMAINING]
        evidence.terminating.append(Terminating(source, name, since, complaints))


def _absorb_event(evidence: Evidence, obj: Object, source: Source) -> bool:
    """Read an Event of the core group or of events.k8s.io. Return whether it is wanted."""

    def time_of(*keys: str) -> float | None:
        return next(filter(None, (parse_time(obj.get(key)) for key in keys)), None)

    first = time_of("firstTimestamp", "deprecatedFirstTimestamp", "eventTime")
    last = time_of("lastTimestamp", "deprecatedLastTimestamp") or first
    last = last or parse_time((obj.get("metadata") or {}).get("creationTimestamp"))
    source.dated(last)
    for moment in filter(None, dict.fromkeys([first, last])):
        statuses.absorb_clues(evidence, obj, moment, source)
    message = EVENT.fullmatch(text := str(obj.get("message") or obj.get("note")))
    if last and REPORTER in (obj.get("reportingComponent"), obj.get("reportingController")):
        about = obj.get("involvedObject") or obj["regarding"]
        event_name, by, reason = map(str, (obj["metadata"]["name"], obj["action"], obj["reason"]))
        version, kind, name, uid = (str(about[k]) for k in ("apiVersion", "kind", "name", "uid"))
        home = str(about.get("namespace") or "") or None
        trouble = Trouble(
            source, last, event_name, by, reason, text, version, kind, home, name, uid
        )
        evidence.troubles.append(trouble)
        return evidence.scope.obstacles
    if obj.get("reason") == OTHER_LAYOUT and last and (said := WAITING.match(text)):
        lock = obj.get("involvedObject") or obj["regarding"]
        where = lock.get("namespace"), str(lock["name"])
        evidence.waiting.append(Waiting(source, *where, last, said["holder"], said["shards"]))
        return True
    if obj.get("reason") != "LeaderElection" or not message:
        return False
    lock = obj.get("involvedObject") or obj["regarding"]
    if not lock.get("name"):
        # client-go reports a stop on an empty object, if its last read of the lock failed.
        return False
    what = What.ACQUIRED if message["what"] == "became leader" else What.STOPPED
    # A repeated event keeps only its first and its last time.
    for time in dict.fromkeys([first or last, last]):
        namespace = str(lock.get("namespace") or obj["metadata"].get("namespace") or "") or None
        event = ElectionEvent(source, namespace, str(lock["name"]), what, time, message["holder"])
        event.kind = LOCK_KINDS.get(lock.get("kind"))
        evidence.events.append(event)
    return True
