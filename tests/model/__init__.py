"""Models for an exhaustive checker."""
