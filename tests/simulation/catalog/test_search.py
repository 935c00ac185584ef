"""The search finds nothing wrong with the catalog, and does find each guard that is taken away."""

from collections import Counter

import pytest

from simulation.catalog.history import run_history
from simulation.catalog.referee import Violation
from tenure.catalog.provisioning import (
    brokered_object,
    controller,
    deletion,
    losses,
    records,
    rotation,
)
from tenure.catalog.rules import inheritance, moves
from tenure.catalog.rules.origins import Origin
from tenure.catalog.shared import references

pytestmark = pytest.mark.slow
# Histories that have shown a fault.
ONCE_FAILED = [412, 722, 1526, 1992, 2043, 2345, 2447, 3708, 4929]


async def nothing(*args):
    return 0


# What to replace with what, the violation that must follow, and a seed that shows it.
MUTATIONS = {
    "every id is ours": (
        brokered_object,
        "origin_of",
        lambda _: Origin.CREATED,
        "still wants it",
        1,
    ),
    "any id may be deleted": (deletion, "is_unproven", lambda _: False, "did not create", 197),
    "any broker's 410 counts": (moves, "doubt", lambda *_: "", "forgotten", 8),
    "a deleted CRD is a request": (
        controller.deletion,
        "check_asked",
        nothing,
        "still wants it",
        4,
    ),
    "old bindings are left": (rotation.Rotation, "unbind_others", nothing, "forgotten", 6),
    "a backup keeps one id": (records, "other_ids", lambda _: [], "forgotten", 1),
    "plans go by name": (references, "accepted_plan", lambda _: "", "plan of", 8),
    "a restore is a claim": (inheritance, "inherited_ids", lambda *_: [], "the drill sent", 0),
    "an empty one will do": (losses, "is_empty_accepted", lambda _: True, "Ready and empty", 2),
}


@pytest.mark.parametrize("seed", [*range(12), *ONCE_FAILED])
def test_a_history_breaks_no_rule(seed):
    assert run_history(seed)


@pytest.mark.full
def test_nothing_wanted_is_deleted_and_nothing_created_is_forgotten():
    seen = sum(map(run_history, range(60)), Counter())
    usual = "Restored and Ready", "Imported and Ready", "cleaned up or retired"
    for outcome in (*usual, "deleted by the drill that made it", "gone, and asked for anew"):
        assert seen[outcome], seen


@pytest.mark.parametrize("name", MUTATIONS)
def test_the_search_catches(name, monkeypatch):
    *patch, violation, hint = MUTATIONS[name]
    monkeypatch.setattr(*patch)
    for seed in (hint, *range(2000)):
        try:
            run_history(seed)
        except Violation as found:
            if violation in str(found):
                print(f"caught by seed {seed}")
                return
    pytest.fail(f"no history ended in {violation!r}")
