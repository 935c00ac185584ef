"""Driving instances and bindings at their brokers."""
