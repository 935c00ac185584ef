"""One history: faults for a few leases, then calm until a leader has emerged."""

import logging
from dataclasses import dataclass

from simulation.cluster import Cluster
from simulation.faults import Mischief
from simulation.plan import draw_plan
from simulation.world import Violation, World


@dataclass(frozen=True)
class Outcome:
    """How one history ended."""

    violation: Violation | None
    terms: int
    # How long a leader took to emerge, as a share of the bound.
    recovery: float
    transcript: list[str]


def _settled_at(cluster):
    """When the faults were over. A replica's lost first request outlasts them by its timeout."""
    contacts = [each.contact_ends_at for each in cluster.replicas.values() if each.alive]
    return max([cluster.world.calm_at, *contacts])


def play(script, cluster, name):
    """Run `script` without logging, close `cluster`, and return the violation if there was one."""
    logging.disable()
    try:
        script()
    except Violation as error:
        return error
    except Exception as error:
        error.add_note(f"in {name}")
        raise
    finally:
        cluster.close()
        logging.disable(logging.NOTSET)
    return None


def run_history(seed, *, recording=False, **fixed):
    """`fixed` sets fields of the plan, in place of the seed."""
    world = World(seed, recording=recording)
    plan = draw_plan(world.random, **fixed)
    world.note("plan", plan)
    world.calm_at = plan.lease * world.random.uniform(2, 6)
    world.at(world.calm_at, world.note, "calm", "no more faults")
    cluster = Cluster(world, go_is_tame=plan.go == "tame", stale_watches=world.chance(0.5))

    def script():
        Mischief(cluster, plan).begin()
        while not world.finished and world.now < _settled_at(cluster) + plan.recovery_bound:
            world.run(until=_settled_at(cluster) + plan.recovery_bound)
        if not world.finished:
            raise Violation("no leader", f"none {plan.recovery_bound:.1f}s after the last fault")

    violation = play(script, cluster, f"the history with seed {seed}")
    recovery = (world.now - _settled_at(cluster)) / plan.recovery_bound
    return Outcome(violation, len(cluster.referee.terms), recovery, world.transcript)


def replay(seed, run=run_history, **fixed):
    """Run a history again, and return its transcript and verdict."""
    outcome = run(seed, recording=True, **fixed)
    verdict = f"seed {seed}: {outcome.violation or 'every check held'}"
    command = f"replay: PYTHONPATH=tests python -m simulation --seed {seed}"
    where = f"{run.__module__}.{run.__name__}"
    command += " --sharded" * ("shard" in where) + " --peers" * ("deputies" in where)
    return "\n".join([*outcome.transcript, verdict, *([] if fixed else [command])])
