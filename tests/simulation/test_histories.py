import os
import subprocess
import sys
from pathlib import Path

import pytest

from simulation.history import replay, run_history
from simulation.mutations import MUTATIONS


@pytest.mark.parametrize("first", [0, 400, 800])
def test_every_promise_holds_in_a_seeded_batch(first):
    terms = 0
    for seed in range(first, first + 400):
        outcome = run_history(seed)
        assert not outcome.violation, replay(seed)
        terms += outcome.terms
    assert terms > 400


@pytest.mark.parametrize("name", MUTATIONS)
def test_the_simulator_catches(name, monkeypatch):
    mutation = MUTATIONS[name]
    with monkeypatch.context() as patch:
        mutation.apply(patch)
        for seed in range(5000):
            violation = run_history(seed, **mutation.plan).violation
            if violation and violation.check == mutation.check:
                break
        else:
            pytest.fail(f"no history failed the check {mutation.check!r}")
        assert replay(seed, **mutation.plan).endswith(f"seed {seed}: {violation}")
    assert not run_history(seed, **mutation.plan).violation, replay(seed, **mutation.plan)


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
