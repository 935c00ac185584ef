"""Finding faults and their fixes. A rule is a pure function from a `Case` to findings."""

from collections.abc import Callable, Iterable

from tenure.inspection.doctor import access, flapping, locks, metrics, replicas, upgrade
from tenure.inspection.doctor.case import Case
from tenure.inspection.doctor.finding import Finding

__all__ = ["RULES", "Case", "Finding", "diagnose"]

# In the order of the report: two leaders, then none, then risks and obstacles, then litter.
RULES: tuple[Callable[[Case], Iterable[Finding]], ...] = (
    locks.split_election,
    locks.two_renewing,
    metrics.two_leaders,
    metrics.wrong_leader,
    access.locked_out,
    locks.dead_holder,
    locks.expired_lock,
    metrics.no_leader,
    flapping.flapping,
    replicas.unsafe_flags,
    replicas.flags_disagree,
    replicas.one_node,
    upgrade.unavailable_api,
    upgrade.stuck_namespace,
    upgrade.orphans,
    upgrade.stored_versions,
    upgrade.fixed_master,
    locks.legacy_lock,
)


def diagnose(case: Case) -> list[Finding]:
    return [finding for rule in RULES for finding in rule(case)]
