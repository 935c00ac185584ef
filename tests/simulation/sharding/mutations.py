"""Ways to break each rule of the gate and the buckets."""

from functools import partial

from msgspec import structs

from simulation import mutations
from simulation.sharding.history import MIXED_TIMINGS
from tenure.election.core.lock_view import LockView
from tenure.election.core.machine import Elector
from tenure.election.core.record import State
from tenure.election.core.sharing import Bucket, Gate
from tenure.election.core.timings import Timings

MUTATIONS = {}
breaks = partial(mutations.breaks, into=MUTATIONS)
MIXED = {"layouts": (1, 3)}
TIGHT = {"timings": (Timings(5, 4, 3),)}


@breaks(Bucket, "advance", "overlap", "terminate", **MIXED)
def leading_buckets_without_the_gate(real, bucket, now, wall):
    bucket._gate.deadline, bucket._eligible = now + 1000, True
    return Elector.advance(bucket, now, wall)


@breaks(LockView, "_is_ours", "overlap", "terminate", layouts=(2, 3))
def joining_another_layout(real, view, mark):
    return real(view, mark) or mark.state == State.SHARED


@breaks(Gate, "replied", "overlap", "bar_the_gate", "terminate", **MIXED)
def counting_another_members_renewal(real, gate, now, part, snapshot, asked_at):
    before = gate.views[0].snapshot
    real(gate, now, part, snapshot, asked_at)
    if gate._own and gate.views[0].snapshot is not before and not gate.views[0].own:
        gate._own = structs.replace(gate._own, counts_from=now)


@breaks(Bucket, "confirmed_until", "overlap", "pause", "partition", **MIXED, **TIGHT)
def letting_a_bucket_outlast_the_gate(real, bucket):
    return Elector.confirmed_until(bucket)


@breaks(Elector, "_release", "overlap", "stand_aside", "rough_network", **MIXED, **TIGHT)
def beginning_with_a_release_on_its_way(real, elector, *args):
    spent = elector._spent
    yield from real(elector, *args)
    elector._spent = spent


@breaks(Gate, "releasable", "overlap", "terminate", **MIXED)
def releasing_the_gate(real, gate, now, view):
    return Elector.releasable(gate, now, view)


@breaks(Gate, "_lease", "overlap", "partition", "terminate", **MIXED, timings=MIXED_TIMINGS)
def shortening_the_gates_lease(real, gate, now):
    return gate.timings.lease


@breaks(Bucket, "token_offset", "token", "restore", "terminate", layouts=(3,))
def keeping_a_buckets_offset_to_itself(real, bucket):
    return 0


@breaks(Bucket, "_askable", "disorder", "terminate", layouts=(3,))
def never_asking_for_a_bucket(real, bucket, now):
    return False
