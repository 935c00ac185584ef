"""Finding faults and their fixes. A rule is a pure function from a `Case` to findings."""

from collections.abc import Callable, Iterable

from tenure.inspection.doctor import (
    access,
    flapping,
    locks,
    losses,
    metrics,
    objects,
    replicas,
    shards,
    upgrade,
    version,
)
from tenure.inspection.doctor.case import Case
from tenure.inspection.doctor.finding import Finding

__all__ = ["RULES", "Case", "Finding", "diagnose"]

# In the order of the report: incidents, two leaders, none, risks and obstacles, and litter.
RULES: tuple[Callable[[Case], Iterable[Finding]], ...] = (
    losses.incident,
    locks.split_election,
    locks.two_renewing,
    metrics.two_leaders,
    metrics.wrong_leader,
    access.locked_out,
    losses.cannot_elect,
    losses.lost_leases,
    losses.out_of_memory,
    locks.dead_holder,
    locks.expired_lock,
    shards.unowned_bucket,
    metrics.no_leader,
    flapping.flapping,
    objects.failing_object,
    locks.skewed_clock,
    replicas.unsafe_flags,
    replicas.flags_disagree,
    shards.waiting_for_layout,
    replicas.one_node,
    replicas.no_deputies,
    version.dead_webhook,
    version.skipped_release,
    version.removed_api,
    version.removed_lock,
    version.kubelet_skew,
    version.blocked_drain,
    upgrade.refused_drain,
    upgrade.unavailable_api,
    upgrade.stuck_namespace,
    upgrade.orphans,
    upgrade.stored_versions,
    upgrade.fixed_master,
    locks.legacy_lock,
)


def diagnose(case: Case) -> list[Finding]:
    return [finding for rule in RULES for finding in rule(case)]
