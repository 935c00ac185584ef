"""Workloads that carry a master's address in their environment."""

import re
from collections.abc import Iterator

from tenure.deployer.names import CONFIGS
from tenure.deployer.objects import LEGACY_VARIABLES
from tenure.inspection.evidence import MasterAddress, Source
from tenure.kube.resources import Object, Resource

WORKLOADS = (
    Resource("apps", "v1", "deployments", "Deployment"),
    Resource("apps", "v1", "statefulsets", "StatefulSet"),
    Resource("apps", "v1", "daemonsets", "DaemonSet"),
    Resource("batch", "v1", "cronjobs", "CronJob"),
    CONFIGS,
)
WORKLOAD_KINDS = {resource.kind for resource in WORKLOADS}
# The keys that lead from a workload's spec to an `env`.
NESTING = (
    *("jobTemplate", "template", "spec", "initContainers", "containers", "strategy"),
    *("customParams", "rollingParams", "recreateParams", "pre", "mid", "post", "execNewPod"),
)
# The kubernetes Service reaches every master, so its names and variables are not fixed.
SERVICE = re.compile(
    r"(\w+://)?(\[?\$\(.*|(kubernetes|openshift)(\.default(\.svc[\w.]*)?)?(:\d+)?/?)"
)


def master_addresses(obj: Object, name: str, source: Source) -> Iterator[MasterAddress]:
    namespace = str(obj["metadata"].get("namespace") or "default")
    for variable in _variables(obj.get("spec")):
        value = str(variable.get("value") or "")
        if variable.get("name") in LEGACY_VARIABLES and value and not SERVICE.fullmatch(value):
            # A URL's user, path and query can each be a credential.
            address = re.sub(r"(?s)^(\w+://)?(?:.*@)?([^\s/?#]*).*", r"\1\2", value)
            yield MasterAddress(source, obj["kind"], namespace, name, variable["name"], address)


def _variables(spec: object) -> Iterator[Object]:
    """Yield the environment variables of containers, hooks and custom strategies."""
    if isinstance(spec, list):
        for each in spec:
            yield from _variables(each)
    elif isinstance(spec, dict):
        yield from spec.get("env") or spec.get("environment") or []
        for key in NESTING:
            if key in spec:
                yield from _variables(spec[key])
