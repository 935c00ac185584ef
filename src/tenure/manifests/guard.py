"""An admission policy that keeps a namespace's finalizer from being removed by force.

The policy judges who asks. It cannot judge by the namespace's conditions, because all of them are
False while a stuck pod remains.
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
        "tenure namespace explain {name} (to override, first annotate it with {key}={name}). "
        "If {user} is the namespace controller, apply the guard with --namespace-controller={user}"
    )
    validation = {
        # Read the stored object, so that the override takes a write of its own. The annotation must
        # hold the namespace's name, so that a copied manifest overrides nothing elsewhere.
        "expression": f"oldObject.metadata.?annotations[?'{OVERRIDE}'].orValue('')"
        " == oldObject.metadata.name",
        "messageExpression": "'{}'".format(
            message.format(
                name="' + oldObject.metadata.name + '",
                user="' + request.userInfo.username + '",
                key=OVERRIDE,
            )
        ),
        "reason": "Forbidden",
    }
    # The guard can be applied alone, so it lacks the manager's label and survives pruning by label.
    return admission_policy(NAME, rule, conditions, validations=[validation])
