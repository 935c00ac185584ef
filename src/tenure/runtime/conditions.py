"""`tenure.get_condition`, which takes a status in any form that a reconciler may hold."""

import msgspec

from tenure.kube import objects
from tenure.kube.resources import Object


def get_condition(status: object, kind: str) -> Object | None:
    """Return the condition of type `kind`, or None if there is none.

    `status` is a mapping, a msgspec struct or None. Given a whole object, this reads its status.
    """
    plain = status if isinstance(status, dict) else msgspec.to_builtins(status) or {}
    if "conditions" not in plain and isinstance(plain.get("status"), dict):
        plain = plain["status"]
    return objects.get_condition(plain, kind)
