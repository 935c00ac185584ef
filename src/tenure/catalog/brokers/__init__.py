"""Keeping brokers, classes and plans current."""
