"""Measurements of Tenure beside its peers. Run them with `python -m benchmarks`."""

# Each is a module here with `run(trials)`, a default `TRIALS` and a docstring that titles it.
BENCHMARKS = [
    "failover",
    "lost_master",
    "deputies",
    "pods",
    "fast_preset",
    "footprint",
    "safety",
    "scale",
    "handover",
    "leaders",
    "doctor",
    "cost",
    "operators",
    "sharding",
    "exploring",
    "catalog",
    "migration",
]
# The functions of `cost.parts`, and their default sizes. The size of `idle` is in seconds.
COST_PARTS = {
    "objects": 1000,
    "patch": 1000,
    "pods": 10_000,
    "idle": 20,
    "namespaces": 200,
    "start": 5,
}
