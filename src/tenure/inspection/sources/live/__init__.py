"""Reading evidence from a running cluster."""
