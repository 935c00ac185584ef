"""Rules on what would stop an upgrade or its storage migration."""

import shlex
from collections.abc import Iterator
from math import inf

from tenure.inspection.analysis.quotes import cite
from tenure.inspection.doctor.case import Case
from tenure.inspection.doctor.finding import Finding, fix, kubectl
from tenure.inspection.evidence import MasterAddress
from tenure.inspection.times import format_span, format_time
from tenure.kube.objects import join_key

# A stuck pod can leave every condition False, so a deletion this old counts as stuck too.
USUAL_DELETION = 120
NAMED = 5


def stuck_namespace(case: Case) -> Iterator[Finding]:
    for each in case.evidence.terminating:
        age = max(each.source.time, each.source.capture.newest) - (each.since or -inf)
        if case.namespace in (None, each.name) and (each.complaints or not age <= USUAL_DELETION):
            since = (
                f"for {format_span(age)}"
                if each.source.read_at
                else f"since {format_time(each.since)}"
            )
            facts = [f"Terminating {since}" if each.since else "Terminating", *each.complaints]
            yield Finding(
                "stuck-namespace",
                each.name,
                "Its deletion is held up. Forcing it would leave orphans.",
                [cite(fact, each.source.name) for fact in facts],
                fix(
                    "See what holds it:", shlex.join(["tenure", "namespace", "explain", each.name])
                ),
            )


def unavailable_api(case: Case) -> Iterator[Finding]:
    for each in case.evidence.unavailable_apis:
        yield Finding(
            "unavailable-api",
            each.name,
            "While this APIService is unavailable, no namespace can finish its deletion.",
            [cite(f"served by {each.service}: {each.why}", each.source.name)],
            fix(
                "Bring its Service back. Only if it was uninstalled for good, remove it:",
                kubectl(None, "delete", "apiservice", each.name),
            ),
        )


def orphans(case: Case) -> Iterator[Finding]:
    facts: dict[str, list[str]] = {}
    for item in sorted(case.evidence.orphans, key=lambda item: not item.finalizers):
        facts.setdefault(item.namespace, []).append(cite(str(item), "object list"))
    for each in case.evidence.unmigrated.values():
        facts.setdefault(each.namespace or "", []).append(cite(each.name, each.source.name))
    for namespace, found in sorted(facts.items()):
        remain = f"{len(found)} objects remain" if len(found) > 1 else "an object remains"
        yield Finding(
            "orphans",
            namespace,
            f"The namespace is gone, but {remain} and cannot be migrated.",
            found[:NAMED],
            fix("Read the plan of a repair:", "tenure orphans --repair"),
        )


def refused_drain(case: Case) -> Iterator[Finding]:
    for pod in case.evidence.unevicted.values():
        home, spent = pod.namespace, case.evidence.spent_budgets
        budgets = [each for each in spent if each.namespace in (None, home) or not home]
        words = ["describe", "poddisruptionbudgets", *["-A"] * (not home)]
        # A table of budgets has no selectors, so only the name ties a budget to the pod.
        budgets = [e for e in budgets if e.name.split("-")[0] == pod.name.split("-")[0]]
        if len(budgets) == 1:
            home, relaxed = home or budgets[0].namespace, '{"minAvailable":null,"maxUnavailable":1}'
            words = ["patch", "pdb", budgets[0].name, "--type=merge", "-p", f'{{"spec":{relaxed}}}']
        if case.namespace in (None, home):
            yield Finding(
                "blocked-drain",
                join_key(home, pod.name),
                "A disruption budget refuses this pod's eviction, so its node cannot be drained.",
                [cite("its eviction was refused", pod.source.name)]
                + [cite(f"{e.name} allows no disruption", e.source.name) for e in budgets[:NAMED]],
                fix(
                    "Add a replica, or mend unready ones. If the pod may stop, relax its budget:",
                    kubectl(home, *words),
                ),
            )


def stored_versions(case: Case) -> Iterator[Finding]:
    for each in case.evidence.mixed_storage:
        command = ["tenure", "migrate", "storage", "--include", each.name, "--trim-stored-versions"]
        yield Finding(
            "stored-versions",
            each.name,
            "Its objects may be stored in several versions, so an old one cannot be dropped.",
            [cite(f"storedVersions: {', '.join(each.versions)}", each.source.name)],
            fix("Rehearse a migration, then run it with --confirm:", shlex.join(command)),
        )


def fixed_master(case: Case) -> Iterator[Finding]:
    workloads: dict[str, list[MasterAddress]] = {}
    # A workload's own template outranks its pods.
    for each in sorted(case.evidence.master_addresses, key=lambda each: each.kind == "Pod"):
        if case.namespace in (None, each.namespace):
            workloads.setdefault(f"{each.namespace}/{each.workload}", []).append(each)
    for name, found in sorted(workloads.items()):
        facts = (cite(f"{e.kind}: {e.variable}={e.address}", e.source.name) for e in found)
        yield Finding(
            "fixed-master",
            name,
            "It is tied to one API address, and may fail when that master does.",
            list(dict.fromkeys(facts)),
            fix(
                "Remove the variable, and use KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT."
            ),
        )
