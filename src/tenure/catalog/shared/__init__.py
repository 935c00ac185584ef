"""What the catalog's controllers share: their caches, their limits, and reading Secrets."""
