"""A bounded run of random faults against real replicas: `PYTHONPATH=tests python -m soak`."""
