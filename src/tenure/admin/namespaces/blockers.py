"""Working out from `NamespaceFacts` what blocks a deletion. There is no I/O and no clock."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from tenure.admin.content import Item
from tenure.admin.namespaces.explain import NamespaceFacts, service_name, unavailable
from tenure.kube.objects import finalizers_of, get_condition
from tenure.kube.resources import NAMESPACES, PODS, Object, Resource

# The namespace controller retries at least once a minute.
STALLED_AFTER = 120
ADVICE = {
    "kubernetes.io/pvc-protection": "It is released once no pod uses the claim; see to the pods.",
    "foregroundDeletion": "It is released once the objects that it owns are gone; see to those.",
    "orphan": "The garbage collector releases it; check that kube-controller-manager runs.",
    "batch.kubernetes.io/job-tracking": "The job controller releases it once the pod has ended.",
    "service.kubernetes.io/load-balancer-cleanup": (
        "It is released once the load balancer is deleted; check the cloud controller manager."
    ),
}


@dataclass(frozen=True)
class Blocker:
    """One thing that holds up a namespace's deletion, with its causes and a safe next step.

    docs/namespaces.md lists the values of `type`. `item` is set when an object is the blocker.
    """

    type: str
    subject: str
    causes: list[str]
    next_step: str
    item: Item | None = None


def seconds_since(found: NamespaceFacts, stamp: str | None) -> float | None:
    return found.now - datetime.fromisoformat(stamp).timestamp() if stamp else None


def judge(found: NamespaceFacts) -> list[Blocker]:
    """List the blockers, objects first. For an Active namespace, list what would block."""
    if not (namespace := found.namespace):
        return []
    blockers = [
        *filter(None, (_object(found, item) for item in found.items)),
        *_own_finalizers(found, namespace),
        *_api_services(found),
        *_admission(found, namespace),
        *_conversions(found),
    ]
    return [*blockers, *_controller(found, namespace, unexplained=not blockers)]


def _object(found: NamespaceFacts, item: Item) -> Blocker | None:
    detail = found.details.get(item.uid, {})
    causes, steps = _pod(found, item, detail) if item.resource == PODS else ([], [])
    for finalizer in item.finalizers:
        if finalizer in found.catalog.finalizers:
            more, step = _catalog(found, item, detail)
            causes += more
        else:
            step = ADVICE.get(finalizer) or _check_controller(finalizer)
        steps.append(step)
    if not steps:
        return None
    if item.resource == PODS:
        causes.append("Since Kubernetes 1.33 nothing else is deleted until every pod is gone.")
    kind = "pod" if item.resource == PODS else "object"
    return Blocker(kind, str(item), causes, " ".join(dict.fromkeys(steps)), item)


def _check_controller(finalizer: str) -> str:
    return f"Check that the controller that owns {finalizer} runs, and read its log."


def _pod(found: NamespaceFacts, item: Item, pod: Object) -> tuple[list[str], list[str]]:
    name = pod.get("spec", {}).get("nodeName")
    if not name or pod.get("status", {}).get("phase") in ("Succeeded", "Failed"):
        return [], []
    ready = get_condition(found.nodes.get(name, {}).get("status"), "Ready")
    if ready and ready["status"] != "True":
        cause = f"Its node {name} is not ready, so no kubelet can confirm that it stopped."
        step = "Bring the node back. If the machine is off for good, delete its Node object."
        return [cause], [step]
    # A pod's deletion timestamp is the end of its grace period.
    overdue = seconds_since(found, item.deleted)
    if overdue is None or str(pod["metadata"].get("deletionGracePeriodSeconds")) == "0":
        return [], []
    if overdue < 0:
        return [f"It is stopping on {name}, with {-overdue:.0f}s of grace left."], ["Wait for it."]
    cause = f"Its grace period is over, but the kubelet on {name} has not confirmed its end."
    return [cause], [f"Check the node {name} and its kubelet's log."]


def _catalog(found: NamespaceFacts, item: Item, obj: Object) -> tuple[list[str], str]:
    troubles = [
        f"{each.get('reason')}: {each.get('message')}"
        for each in obj.get("status", {}).get("conditions") or []
        if (each.get("type") == "Ready") != (each.get("status") == "True")
    ]
    causes, leading = list(dict.fromkeys(troubles)), _leading(found)
    if found.leases is None:
        causes.append("Whether a manager leads is unknown.")
    elif leading:
        causes += leading
    else:
        causes.append(f"No manager leads: no Lease {found.catalog.lock} is being renewed.")
        return causes, "Start tenure manager, or find out why it does not lead: tenure doctor"
    if item.resource.group != found.catalog.group:
        return causes, "The manager releases it once no broker uses it; see to the broker's orders."
    if troubles:
        return causes, "Mend what it reports, such as a broker that is down. The manager retries."
    return causes, "The manager releases it once the broker has nothing left of it."


def _leading(found: NamespaceFacts) -> list[str]:
    leading = []
    for lease in found.leases or []:
        spec = lease.get("spec") or {}
        holder, age = spec.get("holderIdentity"), seconds_since(found, _renewed(lease))
        if holder and age is not None and age < int(spec.get("leaseDurationSeconds") or 0):
            leading.append(f"A manager leads in {lease['metadata']['namespace']}: {holder}")
    return leading


def _renewed(lease: Object) -> str | None:
    """Return when the Lease was renewed, by the server's clock if its managed fields say."""
    times = [
        entry["time"]
        for entry in lease["metadata"].get("managedFields") or []
        if "time" in entry and "f:renewTime" in entry.get("fieldsV1", {}).get("f:spec", {})
    ]
    return max(times, default=(lease.get("spec") or {}).get("renewTime"))


def _own_finalizers(found: NamespaceFacts, namespace: Object) -> Iterator[Blocker]:
    in_spec = namespace.get("spec", {}).get("finalizers") or []
    subject = f"namespaces/{found.name}"
    for place in ("spec", "metadata"):
        for finalizer in namespace.get(place, {}).get("finalizers") or []:
            if (place, finalizer) != ("spec", "kubernetes"):
                cause = f"The namespace itself has {finalizer} in {place}.finalizers."
                yield Blocker("namespace", subject, [cause], _check_controller(finalizer))
    if not in_spec and found.items:
        cause = "Its spec.finalizers is empty, so the namespace controller will delete nothing."
        step = "Delete the content yourself before the namespace goes, or it will be orphaned."
        yield Blocker("namespace", subject, [cause], step)


def _backend(found: NamespaceFacts, config: Object) -> list[str]:
    name = service_name(config)
    fault = found.dead_services.get(name, "gives no usable answer")
    return [f"Its Service {name} {fault}."] if name else []


def _api_services(found: NamespaceFacts) -> Iterator[Blocker]:
    for each in found.api_services:
        name, service = each["metadata"]["name"], service_name(each["spec"])
        if condition := unavailable(each):
            causes = [
                f"It is unavailable ({condition.get('reason')}), which holds every namespace.",
                *_backend(found, each["spec"]),
            ]
            step = "Restore the server behind it. If that was uninstalled for good, delete this."
        elif service.startswith(f"{found.name}/"):
            causes = [f"Its Service {service} goes with this namespace; then it holds them all."]
            step = "Uninstall that server properly, APIService included, before the namespace."
        else:
            continue
        yield Blocker("apiservice", f"apiservices/{name}", causes, step)


def _admission(found: NamespaceFacts, namespace: Object) -> Iterator[Blocker]:
    for configuration, hook in found.closed_webhooks():
        subject = f"{configuration['kind'].lower()}s/{configuration['metadata']['name']}"
        service = service_name(hook["clientConfig"])
        if service in found.dead_services:
            causes = _backend(found, hook["clientConfig"])
            step = "Restore its server. If that was uninstalled for good, remove the webhook."
        elif service.startswith(f"{found.name}/"):
            causes = [f"Its Service {service} goes with this namespace."]
            step = "Uninstall it properly, webhook included, before the namespace."
        else:
            continue
        if refused := _refused(found, namespace, hook):
            caveat = ", if its matchConditions hold" if hook.get("matchConditions") else ""
            cause = f"The webhook {hook['name']} must approve {', '.join(refused)}{caveat}."
            yield Blocker("admission-webhook", subject, [cause, *causes], step)


def _refused(found: NamespaceFacts, namespace: Object, hook: Object) -> list[str]:
    """Return the requests that the deletion still needs and that `hook` would receive."""
    if not _selects(hook.get("namespaceSelector"), namespace):
        return []
    needed = [("UPDATE", NAMESPACES, part, namespace) for part in ("status", "finalize")]
    if not namespace["metadata"].get("deletionTimestamp"):
        needed.append(("DELETE", NAMESPACES, "", namespace))
    if finalizers_of(namespace):
        needed.append(("UPDATE", NAMESPACES, "", namespace))
    for item in found.items:
        for verb in ("DELETE", "UPDATE") if item.finalizers else ("DELETE",):
            needed.append((verb, item.resource, "", found.details.get(item.uid, {})))
    return sorted(
        {
            f"{verb} of {resource.name}/{part}".rstrip("/")
            for verb, resource, part, obj in needed
            if _selects(hook.get("objectSelector"), obj)
            and any(_covers(hook, rule, verb, resource, part) for rule in hook.get("rules") or [])
        }
    )


def _covers(hook: Object, rule: Object, verb: str, resource: Resource, part: str) -> bool:
    wanted = {"operations": verb, "apiGroups": resource.group}
    if hook.get("matchPolicy") == "Exact":
        wanted["apiVersions"] = resource.version
    return (
        all({"*", value} & set(rule.get(key) or []) for key, value in wanted.items())
        and rule.get("scope", "*") in ("*", "Namespaced" if resource.namespaced else "Cluster")
        and any(
            plural in ("*", resource.plural) and subresource in ("*", part)
            for plural, _, subresource in (each.partition("/") for each in rule["resources"])
        )
    )


def _selects(selector: Object | None, obj: Object) -> bool:
    labels, selector = obj.get("metadata", {}).get("labels") or {}, selector or {}

    def holds(term: Object) -> bool:
        if term["operator"] in ("In", "NotIn"):
            return (labels.get(term["key"]) in term["values"]) == bool(term["operator"] == "In")
        return (term["key"] in labels) == bool(term["operator"] == "Exists")

    return (selector.get("matchLabels") or {}).items() <= labels.items() and all(
        map(holds, selector.get("matchExpressions") or [])
    )


def _conversions(found: NamespaceFacts) -> Iterator[Blocker]:
    for each in found.conversions:
        yield Blocker(
            "conversion-webhook",
            f"customresourcedefinitions/{each.crd['metadata']['name']}",
            [f"Its objects cannot be read: {each.error}", *_backend(found, each.client_config)],
            "Restore the conversion webhook. Keep the CRD: its objects everywhere would go too.",
        )


def _controller(
    found: NamespaceFacts, namespace: Object, *, unexplained: bool
) -> Iterator[Blocker]:
    """Report the namespace controller's own failures, or that it has stalled.

    Its conditions can miss a blocker, but may also name a failure that no other check finds.
    """
    subject = "the namespace controller"
    failures = [
        f"It last reported: {each.get('message')}"
        for each in namespace.get("status", {}).get("conditions") or []
        if each["status"] == "True"
        # In saved evidence, its report may be the only trace of what remains.
        and (each["type"].endswith("Failure") or found.partial)
        and (unexplained or each["type"] == "NamespaceDeletionContentFailure")
    ]
    age = seconds_since(found, namespace["metadata"].get("deletionTimestamp")) or 0
    if failures:
        yield Blocker("controller", subject, failures, "Mend that; it retries within a minute.")
    elif unexplained and age > STALLED_AFTER and not (found.gaps or found.partial):
        step = "If it stays so for a minute, check that kube-controller-manager leads, and its log."
        yield Blocker("controller", subject, ["Nothing holds it, yet it has not finished."], step)
