"""Guarding a term for code that runs in this process."""
