"""The controller runtime: caches, queues, reconcilers, and the manager that runs them."""
