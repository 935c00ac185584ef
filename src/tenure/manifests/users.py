"""The roles with which people read and edit a manager's custom resources."""

from collections.abc import Iterator

from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.kube.rights import rule
from tenure.manifests.access import RBAC
from tenure.manifests.objects import manifest

# A CRD's annotation, for a kind that not everybody who may edit a namespace should touch.
ROLES = "tenure.dev/roles"
OFFERED = {"edit": ("viewer", "editor"), "view": ("viewer",), "none": ()}
READ, WRITE = "get list watch", "create update patch delete deletecollection"
# For each role, its verbs, its subresources, and the built-in roles that gain it.
GRANTS = {
    "viewer": (READ, ("status", "scale"), ("view", "edit", "admin")),
    "editor": (f"{READ} {WRITE}", ("scale",), ("edit", "admin")),
}


def role_name(crd: str, role: str) -> str:
    return f"{crd}-{role}"


def user_roles(app: str, crd: Object) -> Iterator[Object]:
    name, spec = crd["metadata"]["name"], crd["spec"]
    choice = (crd["metadata"].get("annotations") or {}).get(ROLES, "edit")
    if choice not in OFFERED:
        raise TenureError(f"the CRD {name} has {ROLES}={choice!r}; give {', '.join(OFFERED)}")
    plural = spec["names"]["plural"]
    served = {each for version in spec["versions"] for each in version.get("subresources") or ()}
    for role in OFFERED[choice]:
        verbs, subresources, wholes = GRANTS[role]
        resources = [plural, *(f"{plural}/{each}" for each in subresources if each in served)]
        rules = [rule(spec["group"], resources, verbs)]
        made = manifest(app, f"{RBAC}/v1", "ClusterRole", None, role_name(name, role), rules=rules)
        made["metadata"]["labels"] |= {f"{RBAC}/aggregate-to-{each}": "true" for each in wholes}
        yield made
