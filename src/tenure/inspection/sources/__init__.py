"""Where evidence comes from: a cluster, files, logs and metrics."""
