"""Explaining stuck namespaces, and repairing what a forced deletion left behind."""
