"""An admission policy that keeps a namespace from being forced.

It judges who asks. A namespace's conditions will not do: all are False while a stuck pod remains.
"""

import json
from collections.abc import Sequence

from tenure.kube.resources import Object
from tenure.manifests.objects import admission_policy

NAME = "namespace-guard.tenure.dev"
OVERRIDE = "tenure.dev/allow-force"
# With and without kube-controller-manager's --use-service-account-credentials.
CONTROLLERS = (
    "system:serviceaccount:kube-system:namespace-controller",
    "system:kube-controller-manager",
)


def guard(controllers: Sequence[str]) -> list[Object]:
    """`controllers` are the usernames that may drop the `kubernetes` finalizer."""
    # The API server ignores a change to spec.finalizers by any other route.
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["UPDATE"],
        "resources": ["namespaces/finalize"],
    }
    held = "'kubernetes' in {}.?spec.?finalizers.orValue([])"
    users = json.dumps(list(controllers), ensure_ascii=False)
    conditions = {
        "not-the-controller": f"!(request.userInfo.username in {users})",
        "drops-the-finalizer": f"{held.format('oldObject')} && !({held.format('object')})",
    }
    message = (
        "forcing this namespace would orphan what is in it; see what holds it with: "
        "tenure namespace explain {name} (to override, first annotate it with {key}={name})"
    )
    validation = {
        # The stored object, so that the override is a step of its own. Its value is the name, so
        # that a copied manifest does not carry it to another namespace.
        "expression": f"oldObject.metadata.?annotations[?'{OVERRIDE}'].orValue('')"
        " == oldObject.metadata.name",
        "messageExpression": "'{}'".format(
            message.format(name="' + oldObject.metadata.name + '", key=OVERRIDE)
        ),
        "reason": "Forbidden",
    }
    # The guard can be applied alone, so it lacks the manager's label and survives pruning by label.
    return admission_policy(NAME, rule, conditions, validations=[validation])
