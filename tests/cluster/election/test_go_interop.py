"""Every kind of lock, shared with a real kube-controller-manager."""

import re

import pytest
from support.fleet import SHORT
from support.go import (
    RELEASES,
    WAIT_FOR_GO,
    WAIT_FOR_TENURE,
    MixedFleet,
    install_releases,
    side_by_side,
)
from support.variants import variants


@pytest.fixture(autouse=True)
def _releases(request):
    if request.node.get_closest_marker("full"):
        install_releases()


def form(entry):
    """A record's exact text, less its holder and the value of each digit."""
    return re.sub(r"\d", "0", entry.text.replace(entry.holder, "HOLDER"))


@pytest.mark.parametrize("kind", variants(RELEASES, always="leases"))
def test_go_takes_our_released_lock_and_writes_the_same_bytes(
    tenure_sandbox, namespace, tmp_path, kind
):
    # Both have leases that outlast the test, so only the release can let Go in.
    with MixedFleet(tenure_sandbox, namespace, tmp_path) as fleet:
        ours = fleet.lead("a", f"--lock-kind={kind}")
        go = fleet.start_go(kind).stands_by()
        assert f"lock is held by {fleet.stint(1).holder} " in go.log
        assert fleet.states(kind) == {(fleet.stint(1).holder, 0)}
        written = fleet.entries(kind)

        assert ours.stop() == 0
        holder = go.leads()
        assert fleet.states(kind) == {(holder, 1)}
        assert list(map(form, written)) == list(map(form, fleet.entries(kind)))
        assert not fleet.overlaps()


def take_turns(fleet, kind):
    first = fleet.start_go(kind, timings=SHORT)
    holder = first.leads()
    ours = fleet.stand_by("a", *SHORT, f"--lock-kind={kind}")
    fleet.keeps(holder, kind, WAIT_FOR_GO)
    assert fleet.states(kind) == {(holder, 0)}
    assert f"is led by {holder}" in ours.log

    first.vanish()
    holder = fleet.stint(1).holder
    second = fleet.start_go(kind, timings=SHORT).stands_by()
    fleet.keeps(holder, kind, WAIT_FOR_TENURE)
    assert fleet.states(kind) == {(holder, 1)}

    ours.vanish()
    holder = second.leads()
    assert fleet.states(kind) == {(holder, 2)}
    assert len(fleet.terms()) == 3
    assert not fleet.overlaps()


@pytest.mark.full
def test_each_leaves_the_others_live_lock_and_takes_its_dead_one(
    tenure_sandbox, namespace, tmp_path
):
    cases = {kind: [kind] for kind in RELEASES}
    side_by_side(tenure_sandbox, namespace, tmp_path, take_turns, cases)
