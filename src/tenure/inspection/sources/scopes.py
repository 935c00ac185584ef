"""Which objects each `Scope` needs, beside those that elections are made of."""

import re
from functools import cache

from tenure.inspection.evidence import Scope, Source
from tenure.inspection.sources.old_apis import KINDS, REMOVED
from tenure.inspection.sources.workloads import WORKLOAD_KINDS
from tenure.kube.resources import Object, plural_of

ELECTION_KINDS = ("Lease", "ConfigMap", "Endpoints", "Pod", "Node", "Event")
# What OpenShift says of the cluster's name, installation and upgrades.
CLUSTER_KINDS = ("ClusterVersion", "Infrastructure")
PEERINGS = ("KopfPeering", "ClusterKopfPeering")
OBSTACLE_KINDS = ("Namespace", "APIService", "CustomResourceDefinition", *sorted(WORKLOAD_KINDS))
WEBHOOK_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
BACKEND_KINDS = ("Service", "Endpoints", "EndpointSlice")
UPGRADE_KINDS = ("PodDisruptionBudget", *WEBHOOK_KINDS, *BACKEND_KINDS)
AROUND_A_NAMESPACE = ("Namespace", "Node", "Lease", "APIService", *WEBHOOK_KINDS, *BACKEND_KINDS)
# A bundle has hundreds of large CRDs and workloads, and these words mark the few that can matter.
OBSTACLE_WORDS = "_MASTER", r'storedVersions"?:\s*(?:\[\s*"\w+",|- \w+\s+- )'


def _kind_pattern(*kinds: str) -> str:
    return rf"""kind["']?\s*:\s*["']?(?:{"|".join(kinds)})(?:List)?\b"""


@cache
def relevant(scope: Scope) -> list[re.Pattern[str]]:
    """Return patterns, one of which a document matches if it is worth parsing.

    Each begins with plain text, which is several times quicker to find than alternatives are.
    """
    kinds = [*ELECTION_KINDS, *PEERINGS, "List"]
    words = ["holderIdentity"]
    if scope.obstacles:
        kinds += ["Namespace", "APIService", *CLUSTER_KINDS]
        words += OBSTACLE_WORDS
    if scope.upgrade:
        kinds += UPGRADE_KINDS
        words += ["removedInRelease", *{re.escape(api) for api, _ in REMOVED}]
    if scope.namespace:
        kinds += AROUND_A_NAMESPACE
        words.append(rf"""namespace["']?: ?["']?{scope.namespace}\b""")
    return list(map(re.compile, [_kind_pattern(*kinds), *words]))


@cache
def resources(scope: Scope) -> frozenset[str]:
    """Return the resources whose files in a bundle are worth opening."""
    kinds = [
        *ELECTION_KINDS,
        *PEERINGS,
        *(OBSTACLE_KINDS + CLUSTER_KINDS if scope.obstacles else ()),
    ]
    if scope.upgrade:
        kinds += [*UPGRADE_KINDS, "APIRequestCount", *KINDS]
    return frozenset(map(plural_of, [*kinds, *(AROUND_A_NAMESPACE if scope.namespace else ())]))


def keeps(scope: Scope, obj: Object, source: Source) -> bool:
    """Whether the whole object is needed."""
    if scope.namespace:
        inside = obj["metadata"].get("namespace") == scope.namespace
        return inside or obj["kind"] in AROUND_A_NAMESPACE
    # A cluster's Endpoints are listed without their addresses.
    bare = obj.get("kind") == "Endpoints" and source.read_at is not None
    return scope.upgrade and obj.get("kind") in UPGRADE_KINDS and not bare
