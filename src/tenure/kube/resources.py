"""Kinds of object, and where the API serves them."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote

Object = dict[str, Any]


@dataclass(frozen=True)
class Resource:
    """One kind of object in one version of the API."""

    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool = True

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def name(self) -> str:
        """The name that kubectl and RBAC messages use, such as `leases.coordination.k8s.io`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def path(
        self, namespace: str | None = None, name: str | None = None, subresource: str | None = None
    ) -> str:
        """Return the percent-encoded path of the collection, an object, or its subresource."""
        scope = ["namespaces", namespace] if namespace and self.namespaced else []
        segments = [self.group, self.version, *scope, self.plural, name, subresource]
        root = "/apis/" if self.group else "/api/"
        return root + "/".join([_quoted(segment) for segment in segments if segment])


@lru_cache(256)
def _quoted(segment: str) -> str:
    return quote(segment, safe="")


def plural_of(kind: str) -> str:
    """Return a kind's usual plural, for when there is no cluster to ask."""
    name = re.sub(r"(?<![aeou])y$", "ie", kind.lower())
    return (
        name
        if name == "endpoints"
        else name + "e" * name.endswith(("s", "x", "z", "ch", "sh")) + "s"
    )


LEASES = Resource("coordination.k8s.io", "v1", "leases", "Lease")
CONFIGMAPS = Resource("", "v1", "configmaps", "ConfigMap")
SECRETS = Resource("", "v1", "secrets", "Secret")
ENDPOINTS = Resource("", "v1", "endpoints", "Endpoints")
PODS = Resource("", "v1", "pods", "Pod")
NODES = Resource("", "v1", "nodes", "Node", namespaced=False)
NAMESPACES = Resource("", "v1", "namespaces", "Namespace", namespaced=False)
CRDS = Resource(
    "apiextensions.k8s.io",
    "v1",
    "customresourcedefinitions",
    "CustomResourceDefinition",
    namespaced=False,
)
APISERVICES = Resource(
    "apiregistration.k8s.io", "v1", "apiservices", "APIService", namespaced=False
)
EVENTS = Resource("", "v1", "events", "Event")
