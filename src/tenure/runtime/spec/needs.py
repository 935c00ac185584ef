"""A right that a manager needs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tenure.errors import TenureError
from tenure.kube.discovery import split_resource

VERBS = {"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection", "*"}
VERBS |= {"bind", "escalate", "impersonate", "use", "approve", "sign"}
SUBRESOURCE = re.compile(r"(.+)/((?!v\d)[a-z]+)")


@dataclass(frozen=True)
class Need:
    """Verbs on a resource. Without a `namespace`, they are needed wherever the manager watches."""

    group: str
    plural: str
    subresource: str
    verbs: tuple[str, ...]
    names: tuple[str, ...] = ()
    # A `*` is the whole cluster.
    namespace: str | None = None

    @classmethod
    def parse(
        cls, resource: str, verbs: str, names: Sequence[str] = (), namespace: str | None = None
    ) -> "Need":
        """Read `PLURAL[.GROUP][/VERSION][/SUBRESOURCE]`, and verbs with spaces between them."""
        below = SUBRESOURCE.fullmatch(resource)
        plural, group, _ = split_resource(below[1] if below else resource)
        words = tuple(verbs.replace(",", " ").split())
        if not words or not VERBS.issuperset(words):
            raise TenureError(
                f"{verbs!r} are not verbs for {resource}; choose from get, list, watch, create, "
                "update, patch and delete"
            )
        return cls(group, plural, below[2] if below else "", words, tuple(names), namespace)
