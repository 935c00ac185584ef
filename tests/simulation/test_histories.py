import os
import subprocess
import sys
from pathlib import Path

import pytest

from simulation.hints import FIRST_SEEDS
from simulation.history import replay, run_history
from simulation.mutations import MUTATIONS
from simulation.plan import TWO_HOMES


def check_batch(seeds, **fixed):
    terms = 0
    for seed in seeds:
        outcome = run_history(seed, **fixed)
        assert not outcome.violation, replay(seed, **fixed)
        terms += outcome.terms
    assert terms > len(seeds)


def test_a_quick_batch():
    check_batch(range(120))


def test_a_bare_name_has_one_leader_among_two_namespaces():
    check_batch(range(40), **TWO_HOMES)


def test_tokens_rise_when_the_lock_is_restored_into_a_new_cluster():
    check_batch(range(20), faults=("move", "terminate", "handover"), kinds=("leases",), go="")


@pytest.mark.parametrize("first", [120, 510])
@pytest.mark.full
def test_every_promise_holds_in_a_seeded_batch(first):
    check_batch(range(first, first + 390))


@pytest.mark.slow
@pytest.mark.parametrize("name", MUTATIONS)
def test_the_simulator_catches(name, monkeypatch):
    mutation = MUTATIONS[name]
    with monkeypatch.context() as patch:
        mutation.apply(patch)
        seeds = [FIRST_SEEDS.get(name, 0), *range(5000)]
        seed, violation = mutation.first_catch(run_history, seeds)
        print(f"caught by seed {seed}, which belongs in hints.py")
        assert replay(seed, **mutation.plan).endswith(f"seed {seed}: {violation}")
    assert not run_history(seed, **mutation.plan).violation, replay(seed, **mutation.plan)


@pytest.mark.slow
def test_a_seed_replays_the_same_history_in_another_process():
    result = subprocess.run(
        [sys.executable, "-m", "simulation", "--seed", "7"],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "BEGINS WORK" in result.stdout
    assert result.stdout == replay(7) + "\n"
