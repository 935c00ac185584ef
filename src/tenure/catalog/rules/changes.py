"""What an update has to tell the broker. No I/O.

After an unanswered update, the broker may have the old or the new properties. So a value is sent if
it differs from either, and stays in doubt until an update succeeds, even if the spec goes back.
"""

from tenure import Object
from tenure.catalog.rules.parameters import SUMS, Parameters

CHECKSUM, VERSION = "parameterChecksum", "maintenanceVersion"
# Lists the parameters that have left the spec, and that the broker still has.
REMOVED = "removedParameters"
# Stands for the value of such a parameter, if an unanswered update may have changed it.
UNKNOWN = "<unknown>"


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


def with_leftovers(status: Object, wanted: Object) -> Object:
    """Add to `wanted` the parameters that the broker keeps, since OSB has no way to unset one."""
    held, *in_doubt = _possible_properties(status)
    known = dict(held.get("parameters") or {})
    for properties in in_doubt:
        doubted = [k for k, v in (properties.get("parameters") or {}).items() if v == UNKNOWN]
        known |= dict.fromkeys([*doubted, *properties.get("sentParameters", ())], UNKNOWN)
    given = wanted.get("parameters") or {}
    if not (left := {name: value for name, value in known.items() if name not in given}):
        return wanted
    sums = {k: v for k, v in held.get(SUMS, {}).items() if left.get(k, UNKNOWN) != UNKNOWN}
    sums |= wanted.get(SUMS, {})
    return (
        wanted
        | {"parameters": left | given, REMOVED: sorted(left)}
        | ({SUMS: sums} if sums else {})
    )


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
