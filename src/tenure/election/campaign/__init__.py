"""Carrying out the core's actions against Kubernetes."""
