"""High availability for Kubernetes control planes."""

import importlib
from typing import TYPE_CHECKING

from tenure.errors import LeadershipLost, TenureError

if TYPE_CHECKING:
    from tenure.election.following import follow
    from tenure.election.library import lead
    from tenure.election.term import AsyncTerm, Term

__all__ = ["AsyncTerm", "LeadershipLost", "TenureError", "Term", "follow", "lead"]

# Loaded on first use, so that a command or a pytest run pays only for what it needs.
_HOMES = {
    "AsyncTerm": "election.term",
    "Term": "election.term",
    "follow": "election.following",
    "lead": "election.library",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tenure' has no attribute {name!r}")
        return getattr(importlib.import_module(f"tenure.{_HOMES[name]}"), name)
