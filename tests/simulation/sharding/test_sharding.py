import pytest

from simulation.history import replay
from simulation.sharding.fleet import Fleet
from simulation.sharding.history import run_history
from simulation.sharding.mutations import MUTATIONS
from simulation.world import World
from tenure.election.core.timings import PRESETS

# The first seed that catches each mutation. A stale seed only costs a search.
FIRST_SEEDS = {
    "leading_buckets_without_the_gate": 0,
    "joining_another_layout": 1,
    "counting_another_members_renewal": 36,
    "letting_a_bucket_outlast_the_gate": 42,
    "beginning_with_a_release_on_its_way": 14,
    "releasing_the_gate": 1,
    "shortening_the_gates_lease": 39,
    "keeping_a_buckets_offset_to_itself": 52,
    "never_asking_for_a_bucket": 2,
}


@pytest.mark.slow
def test_every_promise_holds_for_each_key_in_a_seeded_batch():
    outcomes = {seed: run_history(seed) for seed in range(60)}
    for seed, outcome in outcomes.items():
        assert not outcome.violation, replay(seed, run_history)
    assert sum(outcome.terms for outcome in outcomes.values()) > 5 * len(outcomes)


@pytest.mark.parametrize("name", MUTATIONS)
def test_the_simulator_catches(name, monkeypatch):
    mutation = MUTATIONS[name]
    with monkeypatch.context() as patch:
        mutation.apply(patch)
        seed, _ = mutation.first_catch(run_history, [FIRST_SEEDS.get(name, 0), *range(400)])
        print(f"caught by seed {seed}, which belongs in FIRST_SEEDS")
    assert not run_history(seed, **mutation.plan).violation


def test_each_join_moves_only_the_buckets_that_it_must():
    fleet = Fleet(world := World(0), 12)
    world.calm_at, terms = 0, []
    for name in "abcd":
        fleet.start(name, 12, PRESETS["kubernetes"])
        world.run(until=world.now + 5)
        terms.append(fleet.terms - sum(terms))
    fleet.close()
    assert terms == [12, 6, 4, 3]
