"""Testing an operator on a sandbox: `Trial` runs it, and `explore` runs it through faults."""

from tenure.sandbox.existing import ExistingCluster
from tenure.testing.exploring import explore
from tenure.testing.trial import AsyncTrial, Trial

__all__ = ["AsyncTrial", "ExistingCluster", "Trial", "explore"]
