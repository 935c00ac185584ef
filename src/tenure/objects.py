"""Public helpers for what every Kubernetes object has: annotations, owners and finalizers."""

from tenure.kube.objects import (
    annotations_of,
    controller_of,
    finalizer_addition,
    finalizers_of,
    is_owned_by,
    join_key,
    now,
    owners_of,
    remove_condition,
)
from tenure.kube.resources import Resource

__all__ = [
    "Resource",
    "annotations_of",
    "controller_of",
    "finalizer_addition",
    "finalizers_of",
    "is_owned_by",
    "join_key",
    "now",
    "owners_of",
    "remove_condition",
]
