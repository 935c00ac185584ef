"""From a change in a cache to a call of the reconciler."""
