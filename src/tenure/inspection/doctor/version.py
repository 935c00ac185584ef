"""Rules on what would break, or hold up, an upgrade to the release in `Case.target`."""

import re
from collections import defaultdict
from collections.abc import Iterator

from tenure.admin.content import some_of
from tenure.admin.namespaces.explain import closed_webhooks, service_name
from tenure.errors import TenureError
from tenure.inspection.analysis.quotes import cite
from tenure.inspection.analysis.summary import State
from tenure.inspection.doctor.case import Case
from tenure.inspection.doctor.finding import Finding, fix, kubectl
from tenure.inspection.evidence import Evidence, Gap, Node, OldApi
from tenure.inspection.sources.backends import Backends
from tenure.inspection.sources.old_apis import KNOWN_UNTIL, minor_of
from tenure.inspection.sources.scopes import WEBHOOK_KINDS
from tenure.kube.objects import key_of

# The minor release whose client-go, and so whose control plane, no longer has each kind of lock.
REMOVED_LOCKS = {"endpoints": 24, "configmaps": 24, "endpointsleases": 28, "configmapsleases": 28}
# OpenShift 4.N has Kubernetes 1.(N + 13).
OPENSHIFT = 13
NAMED = 5


def parse_target(text: str) -> int:
    """Return the minor release of Kubernetes that `--upgrade-to` names."""
    found = re.fullmatch(r"v?([14])\.(\d{1,2})(?:\.(?:\d+|x)\S*)?", text.strip())
    if not found or (found[1] == "4" and int(found[2]) < 3):
        raise TenureError(
            f"--upgrade-to {text[:40]!r} is no version; write it like 1.33, or 4.20 for OpenShift"
        )
    return int(found[2]) + OPENSHIFT * (found[1] == "4")


def unchecked(evidence: Evidence, target: int, *, live: bool) -> Iterator[str]:
    """Say which of these rules lacked their facts, lest their silence be taken for health."""
    seen = {obj["kind"] for _, obj in evidence.objects} | {kind for kind, _ in evidence.listed}
    if not live:
        missing = {
            "nodes": not any(node.kubelet_version for node in evidence.nodes),
            "poddisruptionbudgets": "PodDisruptionBudget" not in seen,
            "validatingwebhookconfigurations,mutatingwebhookconfigurations": seen.isdisjoint(
                WEBHOOK_KINDS
            ),
        }
        if absent := ",".join(name for name, is_absent in missing.items() if is_absent):
            yield f"some upgrade rules could not run; collect kubectl get {absent} -A -o yaml"
    backends = Backends(evidence)
    hooks = closed_webhooks([obj for _, obj in evidence.objects if obj["kind"] in WEBHOOK_KINDS])
    services = {service_name(hook["clientConfig"]) for _, hook in hooks} - {""}
    unknown = sorted(name for name in services if backends.fault(name) is None)
    if unknown:
        names = some_of(unknown, NAMED)
        yield f"cannot tell whether the webhooks at {names} run; collect their endpointslices"


def extent(evidence: Evidence, target: int) -> Iterator[Gap]:
    """Say where these rules' knowledge ends. A target beyond that cannot be called safe."""
    message = f"the removals of beta APIs are known up to Kubernetes 1.{KNOWN_UNTIL}"
    advice = "; of later ones, only those that kubectl get --raw /metrics shows in use"
    yield Gap(message + advice * (target > KNOWN_UNTIL), hides_elections=target > KNOWN_UNTIL)
    if not evidence.release:
        yield Gap("the control plane's release is unknown; skip no minor release", False)


def skipped_release(case: Case) -> Iterator[Finding]:
    running, source = case.evidence.release or (case.target, "")
    if case.target > running + 1:
        yield Finding(
            "skipped-release",
            f"1.{running} to 1.{case.target}",
            "A control plane must be upgraded to each minor release in turn.",
            [cite(f"the control plane runs 1.{running}", source)],
            fix(
                "Upgrade to the next release first:", f"tenure doctor --upgrade-to 1.{running + 1}"
            ),
        )


def removed_lock(case: Case) -> Iterator[Finding]:
    for contest in case.contests if case.target else ():
        election, uses = contest.election, {}
        if election.record and election.state is not State.EXPIRED:
            uses[election.kind] = cite(
                f"the lock is of kind {election.kind}", election.record.source.name
            )
        # A pod's other containers may have other locks, of other kinds.
        for each in (
            c
            for c in contest.candidates
            if election.name in (c.flags.get("name"), c.flags.program) or not uses
        ):
            uses[each.flags.kind] = cite(
                f"{each.pod.name} asks for {each.flags.kind}", each.pod.source.name
            )
        gone = {
            k: fact for k, fact in uses.items() if REMOVED_LOCKS.get(k or "", 999) <= case.target
        }
        if gone:
            kind = min(gone, key=lambda each: REMOVED_LOCKS[each or ""]) or ""
            step = "" if kind.endswith("leases") else f"{kind}leases, and then to "
            yield Finding(
                "removed-lock",
                election.lock,
                f"Kubernetes 1.{REMOVED_LOCKS[kind]} removed the lock kind {kind}. A control plane "
                "component that asks for it will not start. Other programs work until they are "
                "built with that release's client-go.",
                list(gone.values()),
                fix(f"Before that program is upgraded, move every replica to {step}leases."),
            )


def removed_api(case: Case) -> Iterator[Finding]:
    running = max((minor_of(node.kubelet_version) or 0 for node in case.evidence.nodes), default=0)
    uses: dict[tuple[str, str, int], list[OldApi]] = defaultdict(list)
    for each in case.evidence.old_apis:
        # An object's writers stay on record long after their version has gone.
        if running < each.removed_in <= case.target or (
            each.user.endswith("manifest") and each.removed_in <= case.target
        ):
            uses[each.api, each.resource, each.removed_in].append(each)
    for (api, resource, minor), found in sorted(uses.items()):
        yield Finding(
            "removed-api",
            f"{api} {resource}",
            f"Kubernetes 1.{minor} no longer serves this version, and it is still in use.",
            list(dict.fromkeys(cite(each.user, each.source.name) for each in found))[:NAMED],
            fix(
                "Move those clients and manifests to the newer version. The audit log marks each "
                "such request with k8s.io/removed-release."
            ),
        )


def kubelet_skew(case: Case) -> Iterator[Finding]:
    by_minor: dict[int, list[Node]] = defaultdict(list)
    for node in {node.name: node for node in case.evidence.nodes}.values() if case.target else ():
        if (minor := minor_of(node.kubelet_version)) is not None:
            by_minor[minor].append(node)
    for minor, nodes in sorted(by_minor.items()):
        allowed = 3 if minor >= 25 else 2
        if not minor <= case.target <= minor + allowed:
            behind = f"Upgrade these nodes before the control plane goes past 1.{minor + allowed}."
            yield Finding(
                "kubelet-skew",
                some_of([node.name for node in nodes], 2),
                f"A kubelet of 1.{minor} works with API servers up to 1.{minor + allowed} and no "
                f"older than itself, so not with 1.{case.target}.",
                [cite(f"{n.name} runs {n.kubelet_version}", n.source.name) for n in nodes[:NAMED]],
                fix(behind if minor < case.target else "Check the version given to --upgrade-to."),
                objects=[node.name for node in nodes],
            )


def blocked_drain(case: Case) -> Iterator[Finding]:
    for source, budget in {
        key_of(o): (s, o) for s, o in case.evidence.objects if o["kind"] == "PodDisruptionBudget"
    }.values():
        namespace, name = budget["metadata"].get("namespace"), str(budget["metadata"]["name"])
        spec, status = (
            {k: str(v) for k, v in (budget.get(p) or {}).items()} for p in ("spec", "status")
        )
        pods, healthy = status.get("expectedPods"), status.get("currentHealthy")
        never = spec.get("maxUnavailable") in ("0", "0%") or spec.get("minAvailable") == "100%"
        blocks = never if pods is None else pods != "0" and status.get("disruptionsAllowed") == "0"
        evictable = spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow" and healthy == "0"
        if blocks and not evictable and case.namespace in (None, namespace):
            facts = [
                f"{key} is {spec[key]}" for key in ("minAvailable", "maxUnavailable") if key in spec
            ]
            facts += [f"{healthy} of {pods} pods are healthy"] if pods else []
            yield Finding(
                "blocked-drain",
                key_of(budget),
                "This disruption budget allows no eviction, so its pods' nodes cannot be drained.",
                [cite(", ".join(facts), source.name)],
                fix(
                    "Add a replica, or relax the budget:"
                    if healthy == pods
                    else "Mend its unhealthy pods:",
                    kubectl(namespace, "describe", "poddisruptionbudget", name),
                ),
            )


def dead_webhook(case: Case) -> Iterator[Finding]:
    backends = Backends(case.evidence)
    hooks = {
        (o["kind"], key_of(o)): (s, o)
        for s, o in case.evidence.objects
        if o["kind"] in WEBHOOK_KINDS
    }
    for (kind, name), (source, configuration) in hooks.items():
        facts = [
            cite(f"{hook.get('name')} calls the Service {service}, which {fault}", source.name)
            for _, hook in closed_webhooks([configuration])
            if (service := service_name(hook["clientConfig"]))
            and (fault := backends.fault(service))
        ]
        if facts:
            yield Finding(
                "dead-webhook",
                f"{kind.lower()}s/{name}",
                "This webhook is down and fails closed, so requests that it covers are refused.",
                facts[:NAMED],
                fix(
                    "Bring its server back. Only if it was uninstalled for good, remove it:",
                    kubectl(None, "delete", kind.lower(), name),
                ),
            )
