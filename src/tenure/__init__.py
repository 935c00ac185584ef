"""High availability for Kubernetes control planes."""

import importlib
from typing import TYPE_CHECKING

from tenure.errors import LeadershipLost, PermanentError, TenureError

if TYPE_CHECKING:
    from tenure.inprocess.following import follow
    from tenure.inprocess.library import lead
    from tenure.inprocess.term import AsyncTerm, Term
    from tenure.kube.discovery import NotServed
    from tenure.kube.errors import ApiError, KubeError
    from tenure.kube.resources import Object
    from tenure.runtime.cache.handle import Cache
    from tenure.runtime.client.kube import Kube
    from tenure.runtime.context.context import Context
    from tenure.runtime.context.threaded import SyncContext
    from tenure.runtime.manager import Manager
    from tenure.runtime.spec.errors import TemporaryError
    from tenure.runtime.types.conditions import Condition, get_condition, set_condition
    from tenure.runtime.types.convert import key_of
    from tenure.runtime.types.custom import CustomResource

__all__ = [
    "ApiError",
    "AsyncTerm",
    "Cache",
    "Condition",
    "Context",
    "CustomResource",
    "Kube",
    "KubeError",
    "LeadershipLost",
    "Manager",
    "NotServed",
    "Object",
    "PermanentError",
    "SyncContext",
    "TemporaryError",
    "TenureError",
    "Term",
    "follow",
    "get_condition",
    "key_of",
    "lead",
    "set_condition",
]

# Loaded on first use, so that a command or a pytest run pays only for what it needs.
_HOMES = {
    "ApiError": "kube.errors",
    "AsyncTerm": "inprocess.term",
    "Cache": "runtime.cache.handle",
    "Condition": "runtime.types.conditions",
    "Context": "runtime.context.context",
    "CustomResource": "runtime.types.custom",
    "Kube": "runtime.client.kube",
    "KubeError": "kube.errors",
    "Manager": "runtime.manager",
    "NotServed": "kube.discovery",
    "Object": "kube.resources",
    "SyncContext": "runtime.context.threaded",
    "TemporaryError": "runtime.spec.errors",
    "Term": "inprocess.term",
    "follow": "inprocess.following",
    "get_condition": "runtime.types.conditions",
    "key_of": "runtime.types.convert",
    "lead": "inprocess.library",
    "set_condition": "runtime.types.conditions",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tenure' has no attribute {name!r}")
        return getattr(importlib.import_module(f"tenure.{_HOMES[name]}"), name)
