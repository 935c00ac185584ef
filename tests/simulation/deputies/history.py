"""Plans in which most replicas exchange heartbeats, for one election and for a sharded one."""

from random import Random

from simulation import history
from simulation.plan import DESTRUCTIVE, FAULTS, SUBSECOND
from simulation.sharding import history as sharded
from tenure.election.core.timings import PRESETS

PEER_FAULTS = ("flicker", "flicker", "isolate", "rough_peers", "freeze", "stall_liaison", "vanish")
# Heartbeats make a history cost in proportion to its length, so the long leases are left out.
TIMINGS = (PRESETS["kubernetes"], PRESETS["fast"], PRESETS["fast"], SUBSECOND)


def _plan(seed, others):
    random = Random(f"deputies {seed}")
    faults = (*random.sample(PEER_FAULTS, 2), *random.sample(others, random.randint(1, 3)))
    return {"faults": faults, "timings": (random.choice(TIMINGS),), "peers": 0.9}, random


def run_history(seed, **fixed):
    plan, random = _plan(seed, FAULTS)
    gentle = not DESTRUCTIVE & set(plan["faults"])
    plan["go"] = random.choice(("", "", "wild", "tame" if gentle else ""))
    return history.run_history(seed, **plan | fixed)


def run_sharded_history(seed, **fixed):
    plan, _ = _plan(seed, sharded.KINDS_OF_FAULT)
    return sharded.run_history(seed, **plan | {"timings": (PRESETS["fast"],)} | fixed)
