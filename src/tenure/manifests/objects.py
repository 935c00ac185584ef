"""What all the manifests share: their metadata, admission policies, and writing them as YAML."""

import hashlib
import re
import sys
from collections.abc import Iterable

import yaml
from yaml import ScalarNode

from tenure.kube.resources import Object

# An admission policy's two kinds, each with its resource.
POLICY_KINDS = {
    "ValidatingAdmissionPolicy": "validatingadmissionpolicies.admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicyBinding": (
        "validatingadmissionpolicybindings.admissionregistration.k8s.io/v1"
    ),
}


def app_name(lock: str) -> str:
    """Return the name of a manager's objects. A Service's name has the strictest rules of all."""
    if re.fullmatch(r"[a-z][-a-z0-9]{0,54}", lock):
        return lock
    digest = hashlib.sha256(lock.encode()).hexdigest()[:8]
    return f"{'x' * lock[0].isdigit()}{lock.replace('.', '-')[:45]}-{digest}"


def labels(app: str) -> Object:
    return {"app.kubernetes.io/name": app}


def manifest(
    app: str, api_version: str, kind: str, namespace: str | None, name: str = "", **fields: object
) -> Object:
    """Return an object that is labelled as a part of `app`, and by default named after `app`."""
    where = {"namespace": namespace} if namespace else {}
    metadata = {"name": name or app, **where, "labels": labels(app)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def admission_policy(name: str, rule: Object, conditions: Object, **spec: object) -> list[Object]:
    """Return a ValidatingAdmissionPolicy, and the binding that makes the policy deny requests.

    The policy judges requests that match the resource `rule` and all the named CEL `conditions`.
    """
    policy = {"failurePolicy": "Fail", "matchConstraints": {"resourceRules": [rule]}}
    spec = {"matchConditions": named_expressions(conditions), **spec}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    version, kind = "admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy"
    return [
        {"apiVersion": version, "kind": kind + suffix, "metadata": {"name": name}, "spec": body}
        for suffix, body in (("", policy | spec), ("Binding", binding))
    ]


def named_expressions(expressions: dict[str, str]) -> list[Object]:
    return [{"name": name, "expression": text} for name, text in expressions.items()]


class _Dumper(yaml.SafeDumper):
    """Writes YAML without anchors, and quotes every string that kubectl could misread."""

    def ignore_aliases(self, data: object) -> bool:
        return True


# kubectl reads y, n, 1e3, 09 and 0o7 as booleans and numbers, where PyYAML sees no need for quotes.
_Dumper.add_implicit_resolver(
    "!ambiguous", re.compile(r"([yYnN]|[-+]?[\d.][\d._]*([eE][-+]?\d+)?|0o[0-7]+)$"), None
)


def to_yaml(objects: Iterable[Object], quoted: str = "") -> str:
    """A string that contains `quoted` is always written in double quotes, and on one line."""

    class Dumper(_Dumper):
        """Chooses the style of those strings."""

        def represent_scalar(self, tag: str, value: str, style: str | None = None) -> ScalarNode:
            return super().represent_scalar(tag, value, '"' if quoted in value else style)

    dumper, width = (Dumper, sys.maxsize) if quoted else (_Dumper, 200)
    return yaml.dump_all(objects, Dumper=dumper, sort_keys=False, explicit_start=True, width=width)
