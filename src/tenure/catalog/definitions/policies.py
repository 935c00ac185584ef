"""Admission policies, for what a CRD's rules cannot see: who is asking, and what they may read.

Each policy looks only at what a request sets or changes, so that anyone who may edit an object can
still label the object or remove its finalizer.
"""

from dataclasses import dataclass

from tenure import Object
from tenure.catalog.api.kinds import (
    BINDINGS,
    CLAIMED_BY,
    FAMILIES,
    FORMS,
    GROUP,
    INSTANCE_LABEL,
    INSTANCES,
    PROTECTED,
    RECORD,
    KindFamily,
)
from tenure.catalog.definitions.schemas.common import MOST_SECRETS
from tenure.manifests.objects import admission_policy, named_expressions
from tenure.objects import Resource


@dataclass(frozen=True)
class _Policy:
    """The parts in which the catalog's ValidatingAdmissionPolicies differ."""

    name: str
    resources: list[Resource]
    # A CEL condition that selects the requests to judge.
    when: str
    variables: dict[str, str]
    validations: list[Object]
    operations: tuple[str, ...] = ("CREATE", "UPDATE")
    # A label that the objects to judge have.
    label: str = ""


def policies() -> list[Object]:
    """No policy names the manager, so they are the same wherever it runs. It has the rights."""
    every = [_user_info(), _parameters_from(), _add_keys_from()]
    every += [make(family) for make in (_broker_auth, _class_route) for family in FAMILIES]
    every += [_deleted_by(), _adoption(), _protection()]
    return [obj for policy in every for obj in _objects(policy)]


def _changed(*fields: str) -> str:
    differences = (f"object.spec.?{field} != oldObject.spec.?{field}" for field in fields)
    return f"(oldObject == null || {' || '.join(differences)})"


def _own_identity(field: str, unless: str = "false") -> list[Object]:
    """`variables.said` may leave fields out, but each field given must match the requester."""
    claims = {
        "username": "variables.said.?username.orValue('') == request.userInfo.username",
        "uid": "variables.said.?uid.orValue('') in ['', request.userInfo.?uid.orValue('')]",
        "groups": "variables.said.?groups.orValue([])"
        ".all(group, group in request.userInfo.?groups.orValue([]))",
        "extra": "variables.said.?extra.orValue({}).all(key, has(request.userInfo.extra)"
        " && key in request.userInfo.extra"
        " && variables.said.extra[key] == request.userInfo.extra[key])",
    }
    advice = f"leave {field} out, or see kubectl auth whoami"
    return [
        {
            "expression": f"({claim}) || {unless}",
            "message": f"spec.{field}.{part} must be your own; {advice}",
        }
        for part, claim in claims.items()
    ]


def _user_info() -> _Policy:
    """The broker gets `userInfo` with each update, so whoever asks for one must be that user.

    Whoever may impersonate anyone gains nothing by naming another user, as a restore must.
    """
    new, old = "dyn(object.spec)", "dyn(oldObject.spec)"
    fields = ("parameters", "parametersFrom", "updateRequests", "maintenance")
    asks = [f"{new}.?{field} != {old}.?{field}" for field in fields]
    # The manager fills in a plan that was left out.
    plans = (family.field(f"Plan{form}") for family in FAMILIES for form in FORMS)
    asks += [f"({old}.?{p}.orValue('') != '' && {new}.?{p} != {old}.?{p})" for p in plans]
    checks = (
        f"authorizer.group('').resource('{kind}').check('impersonate').allowed()"
        for kind in ("users", "groups")
    )
    return _Policy(
        "user-info",
        [INSTANCES, BINDINGS],
        f"has(object.spec.userInfo) && ({_changed('userInfo')} || {' || '.join(asks)})",
        {"said": "dyn(object.spec.userInfo)", "admin": " && ".join(checks)},
        _own_identity("userInfo", unless="variables.admin"),
    )


def _deleted_by() -> _Policy:
    early = {
        "expression": "oldObject != null && has(oldObject.metadata.deletionTimestamp)",
        "message": "spec.deletedBy can be set only on an object that is being deleted",
    }
    return _Policy(
        "deleted-by",
        [INSTANCES, BINDINGS],
        f"has(object.spec.deletedBy) && {_changed('deletedBy')}",
        {"said": "dyn(object.spec.deletedBy)"},
        [early, *_own_identity("deletedBy")],
    )


def _adoption() -> _Policy:
    """Whoever adopts an id gets its credentials, and can delete it. The marks are `origin_of`'s."""

    def record(of: str, key: str = RECORD) -> str:
        return f"{of}.metadata.?annotations[?'{key}'].orValue('')"

    def marked(of: str) -> str:
        marks = [f"has(dyn({of}.spec).{family.field('ClassRef')})" for family in FAMILIES]
        marks += [f"{of}.metadata.?labels[?'{INSTANCE_LABEL}'].hasValue()", f"{record(of)} != ''"]
        return f"({of}.spec.?externalID.orValue('') != '' && ({' || '.join(marks)}))"

    # The manager reads the marks only until it has written a status, and the record at any time.
    unread = "(oldObject == null || !has(oldObject.status))"
    rewritten = f"{record('object')} != {record('oldObject')}"
    restored = f"{unread} && {marked('object')} && (oldObject == null || !{marked('oldObject')})"
    edited = f"oldObject != null && {rewritten} && ({unread} || {record('object')} != '')"
    imported = f"object.spec.?adopt.orValue(false) && {_changed('adopt')}"
    claim, earlier = (record(of, CLAIMED_BY) for of in ("object", "oldObject"))
    claimed = f"{claim} != '' && (oldObject == null || {claim} != {earlier})"
    allowed = (
        f"authorizer.group('{GROUP}').resource(request.resource.resource)"
        ".namespace(request.namespace).check('adopt').allowed()"
    )
    message = (
        "taking over or claiming an externalID needs the verb adopt; ask for that right, "
        "or leave out the externalID to order a new one"
    )
    return _Policy(
        "adoption",
        [INSTANCES, BINDINGS],
        f"({restored}) || ({edited}) || ({imported}) || ({claimed})",
        {"allowed": allowed},
        [{"expression": "variables.allowed", "message": message}],
    )


def _protection() -> _Policy:
    """The server fails any request that a policy selects in a namespace that is gone.

    So this one selects only by the manager's label, and other instances can be deleted there.
    """
    message = "the instance is protected; set spec.deletionProtection to false first"
    return _Policy(
        "deletion-protection",
        [INSTANCES],
        "oldObject != null",
        {"protected": "oldObject.spec.?deletionProtection.orValue(false)"},
        [{"expression": "!variables.protected", "message": message}],
        ("DELETE",),
        PROTECTED,
    )


def _broker_auth(family: KindFamily) -> _Policy:
    """Whoever says where a broker is gets its credentials, and its users' secret parameters."""
    fields = ("url", "previousURLs", "authInfo", "caBundle", "insecureSkipTLSVerify")
    what = "creating a broker, or changing its URLs, authInfo or TLS settings,"
    return _reader_of_all("auth", family.brokers, fields, what)


def _class_route(family: KindFamily) -> _Policy:
    """A class decides which broker gets the orders that name it."""
    fields = (family.field("BrokerName"), "externalName", "externalID")
    what = "creating a class, or changing its broker, name or id,"
    return _reader_of_all("route", family.classes, fields, what)


def _reader_of_all(topic: str, resource: Resource, fields: tuple[str, ...], what: str) -> _Policy:
    """Any Secret that the resource serves may be named later, so no list of them would do."""
    scope = ".namespace(request.namespace)" if resource.namespaced else ""
    message = (
        f"{what} decides who is sent other people's Secrets, so it needs the right to get every "
        f"Secret in the {'namespace' if resource.namespaced else 'cluster'}; ask for that right"
    )
    return _Policy(
        f"{resource.kind.lower()}-{topic}",
        [resource],
        _changed(*fields),
        {"allowed": f"authorizer.group('').resource('secrets'){scope}.check('get').allowed()"},
        [{"expression": "variables.allowed", "message": message}],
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


def _objects(policy: _Policy) -> list[Object]:
    rule = {
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "operations": list(policy.operations),
        "resources": [resource.plural for resource in policy.resources],
    }
    made, binding = admission_policy(
        f"{policy.name}.{GROUP}",
        rule,
        {"set-or-changed": policy.when},
        variables=named_expressions(policy.variables),
        validations=[each | {"reason": "Forbidden"} for each in policy.validations],
    )
    if policy.label:
        made["spec"]["matchConstraints"]["objectSelector"] = {"matchLabels": {policy.label: "true"}}
    return [made, binding]
