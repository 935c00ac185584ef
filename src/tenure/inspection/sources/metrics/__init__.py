"""Reading saved metrics, and asking a Prometheus server."""
