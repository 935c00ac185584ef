"""Which resources a storage migration covers."""

from tenure.errors import TenureError
from tenure.kube.survey import Served, Survey

# `*` leaves these out. Events expire by themselves, and the rest are views of other objects.
NOT_STORED = {
    "events",
    "events.events.k8s.io",
    "projects.project.openshift.io",
    "imagestreamtags.image.openshift.io",
    "imagetags.image.openshift.io",
    *(
        f"{kind}.authorization.openshift.io"
        for kind in ("roles", "rolebindings", "clusterroles", "clusterrolebindings")
    ),
}


def _matches(pattern: str, served: Served) -> bool:
    name, dot, group = pattern.lower().partition(".")
    resource = served.resource
    in_group = not dot or group in ("*", resource.group, f"{resource.version}.{resource.group}")
    return in_group and name in ("*", resource.plural, *served.aliases)


def _named(pattern: str, candidates: list[Served]) -> list[Served]:
    found = [each for each in candidates if _matches(pattern, each)]
    if pattern == "*" or "." in pattern:
        return found
    # As in kubectl, a bare name means the core group's resource if there is such a resource.
    return [each for each in found if not each.resource.group] or found


def select(
    survey: Survey, include: list[str], exclude: list[str]
) -> tuple[list[Served], list[str]]:
    """Return the chosen resources, and the unlisted API groups that might hold more."""
    writable = [each for each in survey.served if {"list", "patch"} <= each.verbs]
    chosen: dict[Served, None] = {}
    unknown: dict[str, None] = {}
    for pattern in include:
        name, _, group = pattern.lower().partition(".")
        found = _named(pattern, writable)
        if name == "*":
            found = [each for each in found if each.resource.name not in NOT_STORED]
        anywhere = group == "*" or (not group and (name == "*" or not found))
        dead = [gv for gv in survey.failures if anywhere or gv.rpartition("/")[0] == group]
        if not found and not dead:
            raise TenureError(
                f"the cluster has no resource {pattern!r} to migrate; see kubectl api-resources"
            )
        chosen |= dict.fromkeys(found)
        unknown |= dict.fromkeys(dead)
    for pattern in exclude:
        name, _, group = pattern.lower().partition(".")
        dead = [gv for gv in survey.failures if gv.rpartition("/")[0] == group]
        found = _named(pattern, survey.served)
        if not found and not dead:
            raise TenureError(
                f"the cluster has no resource {pattern!r} to exclude; check its spelling"
            )
        chosen = {each: None for each in chosen if each not in found}
        unknown = {gv: None for gv in unknown if name != "*" or gv not in dead}
    return list(chosen), list(unknown)
