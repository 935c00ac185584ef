"""Rewriting stored objects in the current version and encryption key."""
