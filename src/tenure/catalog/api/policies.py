"""Admission policies, for what a CRD's rules cannot see: who is asking, and what they may read.

Each policy looks only at what a request sets or changes, so that anyone who may edit an object can
still label the object or remove its finalizer.
"""

from dataclasses import dataclass

from tenure.catalog.api.kinds import BINDINGS, FAMILIES, GROUP, INSTANCES, KindFamily
from tenure.catalog.api.schemas.common import MOST_SECRETS
from tenure.kube.resources import Object, Resource
from tenure.manifests.objects import admission_policy, named_expressions


@dataclass(frozen=True)
class _Policy:
    """The parts in which the catalog's ValidatingAdmissionPolicies differ."""

    name: str
    resources: list[Resource]
    # A CEL condition that selects the requests to judge.
    when: str
    variables: dict[str, str]
    validations: list[Object]


def policies(namespace: str, account: str) -> list[Object]:
    """The manager, which runs as `account` in `namespace`, is exempt: its writes must not fail."""
    manager = f"system:serviceaccount:{namespace}:{account}"
    every = [_user_info(), *map(_broker_auth, FAMILIES), _parameters_from(), _add_keys_from()]
    return [obj for policy in every for obj in _objects(policy, manager)]


def _changed(*fields: str) -> str:
    differences = (f"object.spec.?{field} != oldObject.spec.?{field}" for field in fields)
    return f"(oldObject == null || {' || '.join(differences)})"


def _user_info() -> _Policy:
    """`spec.userInfo` may leave fields out, but each field given must match the requester."""
    claims = {
        "username": "variables.said.?username.orValue('') == request.userInfo.username",
        "uid": "variables.said.?uid.orValue('') in ['', request.userInfo.?uid.orValue('')]",
        "groups": "variables.said.?groups.orValue([])"
        ".all(group, group in request.userInfo.?groups.orValue([]))",
        "extra": "variables.said.?extra.orValue({}).all(key, has(request.userInfo.extra)"
        " && key in request.userInfo.extra"
        " && variables.said.extra[key] == request.userInfo.extra[key])",
    }
    advice = "leave userInfo out, or see kubectl auth whoami"
    return _Policy(
        "user-info",
        [INSTANCES, BINDINGS],
        f"has(object.spec.userInfo) && {_changed('userInfo')}",
        {"said": "dyn(object.spec.userInfo)"},
        [
            {"expression": claim, "message": f"spec.userInfo.{field} must be your own; {advice}"}
            for field, claim in claims.items()
        ],
    )


def _broker_auth(family: KindFamily) -> _Policy:
    """Whoever sets a broker's URL receives its credentials, so must be allowed to read them."""
    home = "dyn(request.namespace)" if family.brokers.namespaced else "secret.namespace"
    sources = "dyn(object.spec.authInfo)"
    return _Policy(
        f"{family.brokers.kind.lower()}-auth",
        [family.brokers],
        "has(object.spec.authInfo) && "
        + _changed("url", "authInfo", "caBundle", "insecureSkipTLSVerify"),
        {
            "secrets": f"{sources}.map(scheme, {sources}[scheme].secretRef)"
            f".map(secret, [{home}, secret.name])"
        },
        _readable("authInfo", 1),
    )


def _parameters_from() -> _Policy:
    old = "oldObject.spec.?parametersFrom.orValue([])"
    return _Policy(
        "parameters-from",
        [INSTANCES, BINDINGS],
        f"has(object.spec.parametersFrom) && {_changed('parametersFrom')}",
        {
            "secrets": "object.spec.parametersFrom"
            f".filter(source, oldObject == null || !(source in {old}))"
            ".map(source, [dyn(request.namespace), source.secretKeyRef.name])"
        },
        _readable("parametersFrom", MOST_SECRETS),
    )


def _add_keys_from() -> _Policy:
    home = "secret.?namespace.orValue('') == '' ? request.namespace : secret.namespace"
    return _Policy(
        "add-keys-from",
        [BINDINGS],
        f"has(object.spec.secretTransforms) && {_changed('secretTransforms')}",
        {
            "secrets": "object.spec.secretTransforms.filter(step, has(step.addKeysFrom))"
            f".map(step, dyn(step.addKeysFrom.secretRef)).map(secret, [{home}, secret.name])"
        },
        _readable("addKeysFrom", MOST_SECRETS),
    )


def _readable(field: str, most: int) -> list[Object]:
    """Require that the requester may get each [namespace, name] in `variables.secrets`.

    CEL's cost limit allows two authorizer checks in an expression, so each Secret gets its own.
    """
    validations = [
        {
            "expression": f"size(variables.secrets) <= {most}",
            "message": f"{field} may name at most {most} Secrets",
        }
    ]
    for index in range(most):
        namespace, name = (f"variables.secrets[{index}][{part}]" for part in (0, 1))
        validations.append(
            {
                "expression": f"size(variables.secrets) <= {index} || authorizer.group('')"
                f".resource('secrets').namespace({namespace}).name({name}).check('get').allowed()",
                "messageExpression": f"'{field} names the Secret ' + {namespace} + '/' + {name}"
                " + ', which you may not get; ask for that right, or name another'",
            }
        )
    return validations


def _objects(policy: _Policy, manager: str) -> list[Object]:
    rule = {
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": [resource.plural for resource in policy.resources],
    }
    others = f"request.userInfo.username != '{manager}'"
    return admission_policy(
        f"{policy.name}.{GROUP}",
        rule,
        {"not-the-manager": others, "set-or-changed": policy.when},
        variables=named_expressions(policy.variables),
        validations=[each | {"reason": "Forbidden"} for each in policy.validations],
    )
