"""One history of a fleet whose replicas come and go with different shards, under faults."""

from dataclasses import dataclass
from functools import partial

from simulation.faults import Mischief
from simulation.history import Outcome, play
from simulation.plan import DESTRUCTIVE, FAULTS, Plan
from simulation.sharding.fleet import GATE, Fleet
from simulation.world import Violation, World
from tenure.election.campaign.driver import FIRST_CONTACT_TIMEOUT
from tenure.election.core.timings import PRESETS, Timings

LAYOUTS = ((3,), (1, 3), (1, 2), (2, 3), (1, 2, 4))
KINDS_OF_FAULT = (*FAULTS, "bar_the_gate", "bar_the_gate")
MIXED_TIMINGS = (Timings(30, 25, 6), Timings(8, 4, 2))


@dataclass(frozen=True)
class ShardedPlan(Plan):
    """Each replica that starts has one of the `layouts`, as during a rollout."""

    layouts: tuple[int, ...]


def draw_plan(random, **fixed):
    faults = fixed.get(
        "faults", ("terminate", *random.sample(KINDS_OF_FAULT, random.randint(2, 4)))
    )
    timings = (random.choice((PRESETS["kubernetes"], PRESETS["fast"], Timings(5, 4, 3))),)
    if not DESTRUCTIVE & set(faults) and random.random() < 0.3:
        timings = MIXED_TIMINGS
    drawn = {"timings": timings, "faults": faults, "layouts": random.choice(LAYOUTS)}
    drawn |= {"kinds": ("leases",), "go": "", "replicas": 3, "wait_after_create": False}
    drawn |= {"homes": (), "peers": 0}
    return ShardedPlan(**drawn | fixed)


class FleetMischief(Mischief):
    """The faults of a single election, aimed at any Lease of a sharded one."""

    def __init__(self, fleet, plan):
        super().__init__(fleet, plan)
        self._objects = [GATE] if self._world.chance(0.4) else fleet.leases

    def _start(self, identity):
        plan, random, world = self._plan, self._random, self._world
        if world.now < self._closed_until:
            world.at(self._closed_until, self._start, identity)
            return
        rate = 1 - plan.drift * random.choice((0, 1, random.random()))
        shards, timings = random.choice(plan.layouts), random.choice(plan.timings)
        options = {"stubborn": world.chance(0.6), "liaison": self._liaison(commands=shards == 1)}
        member = self._cluster.start(identity, shards, timings, rate, **options)
        if identity == "a" or world.chance(0.8):
            member.on_exit = partial(self._restart, identity)

    def _leading(self):
        return [seat.member for seat in self._cluster.at_work.values() if seat.alive]

    def _spoil_watch(self, victim):
        victim.note("has its watch stall")
        for watch in victim.watches:
            watch.stall()

    def _bar_the_gate(self, victim):
        """Its buckets are renewed as before, so only the gate's rules can end their terms."""
        victim.gate_barred_until = self._until(victim, "cannot reach the gate, and watches it late")
        for watch in victim.watches[:1]:
            watch.lag = victim.timings.renew * self._random.random()
            watch.lags_until = victim.gate_barred_until

    def _handover(self, victim):
        name, ttl = self._random.choice(victim.objects), max(5, self._plan.lease / 3)
        self._cluster.store.request_handover(name, "", ttl)


def run_history(seed, *, recording=False, **fixed):
    """`fixed` sets fields of the plan, in place of the seed."""
    world = World(seed, recording=recording)
    plan = draw_plan(world.random, **fixed)
    world.note("plan", plan)
    world.calm_at = plan.lease * world.random.uniform(3, 8)
    world.at(world.calm_at, world.note, "calm", "no more faults")
    fleet = Fleet(world, max(plan.layouts))
    # An old term may still be running out until then.
    settled_at = world.calm_at + 1.3 * plan.lease
    bound = FIRST_CONTACT_TIMEOUT + 2 * plan.recovery_bound

    def script():
        FleetMischief(fleet, plan).begin()
        world.run(until=settled_at)
        while disorder := fleet.disorder():
            if world.now > settled_at + bound:
                raise Violation("disorder", f"{disorder}, {bound:.0f}s after the last fault")
            world.run(until=world.now + 1)

    violation = play(script, fleet, f"the sharded history with seed {seed}")
    return Outcome(violation, fleet.terms, (world.now - settled_at) / bound, world.transcript)
