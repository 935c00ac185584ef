"""What an update has to tell the broker. No I/O.

After an unanswered update, the broker may have the old or the new properties. So a value is sent if
it differs from either, and stays in doubt until an update succeeds, even if the spec goes back.
"""

from tenure.catalog.shared.parameters import Parameters
from tenure.kube.resources import Object

CHECKSUM, VERSION = "parameterChecksum", "maintenanceVersion"


def is_same_request(earlier: Object, wanted: Object) -> bool:
    """Whether two sets of properties make the same provision or bind."""

    def request(each: Object) -> tuple[object, ...]:
        return each.get("placement", {}).get("planID"), each.get(CHECKSUM), each.get(VERSION)

    return request(earlier) == request(wanted)


def _possible_properties(status: Object) -> list[Object]:
    in_doubt = [status["inProgressProperties"]] if "inProgressProperties" in status else []
    return [status.get("externalProperties") or {}, *in_doubt]


def changed_properties(status: Object, wanted: Object, keys: list[str]) -> list[str]:
    possible = _possible_properties(status)
    return [
        key
        for key in keys
        if any(p.get(key) != wanted.get(key) or key in p.get("sent", ()) for p in possible)
    ]


def changed_parameters(status: Object, given: Parameters) -> list[str]:
    """Return the top-level keys to send. A broker may refuse a key that can only be set once."""
    changed: set[str] = set()
    for properties in _possible_properties(status):
        changed |= given.changed_since(properties)
        # Tenure 0.1.0 sent every key, and did not list them.
        sent = CHECKSUM in properties.get("sent", ())
        changed.update(properties.get("sentParameters", given.values if sent else ()))
    return sorted(changed & given.values.keys())


def offered_version(plan: Object) -> str | None:
    return (plan["spec"].get("maintenanceInfo") or {}).get("version")


def version_in(fetched: Object) -> str | None:
    """Return the maintenance version that a broker says an instance has."""
    info = fetched.get("maintenance_info")
    version = info.get("version") if isinstance(info, dict) else None
    return version[:256] if isinstance(version, str) else None


def wanted_version(spec: Object, status: Object, plan: Object) -> str | None:
    """Return the maintenance version that the user wants of a plan: the offered one, or the old."""
    offered, choice = offered_version(plan), spec.get("maintenance") or {}
    stays = status.get("provisionStatus") == "Provisioned" and (
        plan["spec"]["externalID"] == status["placement"]["planID"]
    )
    taken = offered and (choice.get("automatic") or choice.get("version") == offered)
    return status.get("externalProperties", {}).get(VERSION) if stays and not taken else offered
