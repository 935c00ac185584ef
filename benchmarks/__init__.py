"""Measurements of Tenure beside its peers. Run them with `python -m benchmarks`."""

# Each is a module here with `run(trials)`, a default `TRIALS` and a docstring that titles it.
BENCHMARKS = [
    "failover",
    "lost_master",
    "pods",
    "fast_preset",
    "footprint",
    "safety",
    "scale",
    "handover",
    "leaders",
    "doctor",
    "operators",
    "sharding",
    "exploring",
    "catalog",
    "migration",
]
