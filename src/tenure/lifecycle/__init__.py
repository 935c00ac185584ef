"""Stuck namespaces, orphans and storage migration."""
