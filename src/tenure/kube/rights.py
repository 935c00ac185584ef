"""RBAC: rules, and turning a refusal into the commands that cure it."""

import re
import shlex
from collections.abc import Sequence

from tenure.kube.errors import ApiError, KubeError
from tenure.kube.resources import Object, Resource

DENIAL = re.compile(r'User "(?P<user>.+?)" cannot (?P<verb>\w+) resource')


def rule(group: str, resources: list[str], verbs: str) -> Object:
    return {"apiGroups": [group], "resources": resources, "verbs": verbs.split()}


def explain_denial(
    error: KubeError,
    resource: Resource,
    namespace: str | None,
    verbs: Sequence[str],
    name: str | None = None,
) -> str:
    """Describe `error`. If RBAC caused it, add a Role with `verbs`, limited to `name` if given."""
    denial = DENIAL.search(error.message) if isinstance(error, ApiError) else None
    if not denial:
        return str(error)
    user, role = denial["user"], "-".join(filter(None, ["tenure", resource.plural, name]))
    kubectl = ["kubectl", "-n", namespace, "create"] if namespace else ["kubectl", "create"]
    kind, where = (
        ("Role", f"in namespace {namespace}") if namespace else ("ClusterRole", "cluster-wide")
    )
    grant = [f"--verb={','.join(verbs)}", f"--resource={resource.name}"]
    if name:
        grant.append(f"--resource-name={name}")
    account = user.removeprefix("system:serviceaccount:")
    subject = f"--user={user}" if account == user else f"--serviceaccount={account}"
    create = shlex.join([*kubectl, kind.lower(), role, *grant])
    bind = shlex.join(
        [*kubectl, f"{kind.lower()}binding", role, f"--{kind.lower()}={role}", subject]
    )
    return (
        f"forbidden: {user} cannot {denial['verb']} {resource.name} {where}. "
        f"This {kind} fixes it: {create} && {bind}"
    )
