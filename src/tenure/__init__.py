"""High availability for Kubernetes control planes."""
