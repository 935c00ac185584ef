"""The procedure of docs/migrating-locks.md, on fleets of Go and Tenure replicas."""

import itertools
import re

import pytest
from support.fleet import SHORT
from support.go import (
    WAIT_FOR_GO,
    WAIT_FOR_TENURE,
    GoCandidate,
    MixedFleet,
    install_releases,
    side_by_side,
)
from support.variants import variants
from support.waiting import until

UPGRADE_AND_ROLLBACK = ["configmapsleases", "leases", "configmapsleases", "configmaps"]


@pytest.fixture(autouse=True)
def _releases(request):
    if request.node.get_closest_marker("full"):
        install_releases()


def start(fleet, program, kind):
    if program == "go":
        return fleet.start_go(kind, timings=SHORT)
    return fleet.start(kind, *SHORT, f"--lock-kind={kind}")


def stand_by(fleet, program, kind):
    replica = start(fleet, program, kind)
    replica.logs("lock is held by" if program == "go" else "is led by")
    return replica


def leads(fleet, replica):
    """Wait until the replica is at work, and return its holder identity."""
    if isinstance(replica, GoCandidate):
        return replica.leads()
    holder = re.search(r"campaigning as (\S+)", replica.log)[1]
    until(lambda: any(stint.holder == holder for stint in fleet.stints()))
    return holder


def roll(fleet, first, second, clean_up):
    """Replace two replicas at each step. Leadership crosses to the other program every time."""
    kind = "configmaps"
    leader = start(fleet, first, kind)
    holder = leads(fleet, leader)
    standby = stand_by(fleet, second, kind)
    turns = itertools.cycle([(first, second), (second, first)])

    for new_kind, (old, new) in zip(UPGRADE_AND_ROLLBACK, turns, strict=False):
        if clean_up and kind == "leases":
            fleet.kubectl("delete", "configmap", "job")
        successor = stand_by(fleet, new, new_kind)
        fleet.keeps(holder, kind, WAIT_FOR_GO if old == "go" else WAIT_FOR_TENURE)
        standby.stop()
        assert leader.alive
        leader.stop()

        kind, leader, holder = new_kind, successor, leads(fleet, successor)
        assert {entry.holder for entry in fleet.entries(kind)} == {holder}
        standby = stand_by(fleet, old, kind)

    assert len(fleet.terms()) == 1 + len(UPGRADE_AND_ROLLBACK)
    assert not fleet.overlaps()
    fleet.assert_one_at_a_time()


@pytest.mark.full
def test_an_upgrade_through_the_dual_lock_and_its_rollback_have_one_leader(
    tenure_sandbox, namespace, tmp_path
):
    cases = {
        "go-first": ("go", "tenure", False),
        "tenure-first": ("tenure", "go", False),
        "go-first-cleaned": ("go", "tenure", True),
        "tenure-first-cleaned": ("tenure", "go", True),
    }
    side_by_side(tenure_sandbox, namespace, tmp_path, roll, cases)


@pytest.mark.parametrize("program", variants(["go", "tenure"], always="tenure"))
def test_skipping_the_dual_lock_gives_two_leaders(tenure_sandbox, namespace, tmp_path, program):
    with MixedFleet(tenure_sandbox, namespace, tmp_path) as fleet:
        if program == "go":
            old = fleet.start_go("configmaps")
        else:
            old = fleet.start("old", "--lock-kind=configmaps")
        holder = leads(fleet, old)
        fleet.lead("new", "--lock-kind=leases")

        until(fleet.overlaps)
        assert old.alive
        assert fleet.states("configmaps") == {(holder, 0)}
        assert fleet.states("leases") == {(fleet.stints()[-1].holder, 0)}
