"""Scripted histories: what the simulator has found, and where the promises end."""

import pytest

from simulation.plan import TWO_HOMES
from simulation.scene import TIMINGS
from simulation.world import Violation
from tenure.election.core.record import Record


def wipe_under_an_unseen_leader(scene, sleeper):
    """`sleeper` misses a whole term, and next sees the lock wiped while that term's work runs."""
    sleeper.paused_until = scene.world.now + 40
    scene.cut_off(sleeper, 40)
    leader = scene.join("a", wait_after_create=True)
    scene.wait(38)
    assert scene.leaders() == [leader]
    scene.cut_off(leader, 100)
    scene.store.wipe("lease")


def test_a_second_wipe_is_waited_out_by_a_replica_that_saw_only_the_first(scene):
    first, sleeper = scene.join("first"), scene.join("b")
    scene.cut_off(first, 1000)
    sleeper.refused_until = scene.world.now + 1
    scene.store.wipe("lease")
    scene.wait(0.5)
    wipe_under_an_unseen_leader(scene, sleeper)
    scene.wait(30)
    assert scene.leaders() == [sleeper]


def test_a_wipe_is_waited_out_by_a_replica_that_saw_only_go_hold_the_lock(scene):
    go, sleeper = scene.join("go", go=True), scene.join("b")
    go.crash()
    wipe_under_an_unseen_leader(scene, sleeper)
    scene.wait(40)
    assert scene.leaders() == [sleeper]


def test_go_can_hide_a_wipe_from_a_replica_that_has_seen_no_write_of_tenure(scene):
    go, sleeper = scene.join("go", go=True), scene.join("b")
    go.crash()
    wipe_under_an_unseen_leader(scene, sleeper)
    # What Go leaves once it has taken the blank lock and released it.
    scene.store.put("go", "lease", Record("", 1))
    with pytest.raises(Violation, match="overlap: b_1"):
        scene.wait(30)


def test_a_go_leader_whose_record_is_wiped_is_waited_out(scene):
    go, standby = scene.join("go", go=True), scene.join("b")
    scene.cut_off(go, 100)
    scene.store.wipe("lease")
    scene.wait(30)
    assert scene.leaders() == [standby]


def test_a_release_by_go_is_taken_at_once(scene):
    go, standby = scene.join("go", go=True), scene.join("b")
    go.terminate()
    scene.wait(0.5)
    assert scene.leaders() == [standby]


@pytest.mark.parametrize("may_watch", [True, False])
@pytest.mark.parametrize("damage", ["delete", "wipe"])
def test_a_newcomer_waits_out_a_leader_that_is_cut_off(scene, damage, may_watch):
    scene.cut_off(scene.join("a"), 100)
    getattr(scene.store, damage)("lease")
    newcomer = scene.join("b", may_watch=may_watch)
    scene.wait(TIMINGS.lease)
    assert scene.leaders() == [newcomer]


@pytest.mark.parametrize("kind", ["leases", "configmapsleases"])
@pytest.mark.parametrize("past", ["none", "created blank", "released and deleted"])
def test_a_first_start_leads_at_once(scene, past, kind):
    if past == "created blank":
        scene.store.wipe("lease")
    elif past == "released and deleted":
        scene.join("earlier").terminate()
        scene.wait(2 * TIMINGS.lease)
        scene.store.delete("lease")
    scene.start("a", kind, TIMINGS)
    scene.join("b", kind)
    assert len(scene.leaders()) == 1


def test_waiting_after_create_does_not_rely_on_the_servers_memory(scene):
    scene.cut_off(scene.join("a"), 100)
    scene.store.delete("lease")
    del scene.store.history["lease"][:-1]
    newcomer = scene.join("b", wait_after_create=True)
    scene.wait(TIMINGS.lease)
    assert scene.leaders() == [newcomer]


def test_of_two_namespaces_that_start_together_one_leads_and_one_refuses(scene):
    for home in TWO_HOMES["homes"]:
        scene.start(home, "leases", TIMINGS, home=home)
    scene.wait(TIMINGS.lease)
    assert len(scene.leaders()) == 1
    assert scene.living() == scene.leaders()


def test_go_takes_a_deleted_lock_from_under_a_leader_that_is_cut_off(scene):
    scene.cut_off(scene.join("a"), 100)
    scene.join("go", go=True)
    scene.store.delete("lease")
    with pytest.raises(Violation, match="overlap with Go: go_1"):
        scene.wait(5)


def test_a_paused_go_leader_overlaps_its_successor(scene):
    scene.join("go", go=True).paused_until = 100
    scene.join("a")
    with pytest.raises(Violation, match="overlap with Go: a_1"):
        scene.wait(30)


def test_go_that_is_slow_to_create_a_dual_lock_overlaps_a_legacy_candidate(scene):
    """It starts work on creating the Lease, however old its ConfigMap write."""

    def outage_after_each_write(who, old, new):
        if who == go.name:
            scene.cut_off(go, 9)

    scene.store.on_write = outage_after_each_write
    go = scene.start("go", "configmapsleases", TIMINGS, go=True)
    scene.wait(0.5)
    scene.join("a", "configmaps")
    with pytest.raises(Violation, match="overlap with Go: a_1"):
        scene.wait(30)


@pytest.mark.parametrize("kind", ["leases", "configmaps", "configmapsleases"])
def test_a_handover_reaches_its_target(scene, kind):
    leader, _, target = (scene.join(identity, kind) for identity in "abc")
    scene.store.request_handover(leader.objects[-1], "c", 5)
    scene.wait(2 * TIMINGS.lease)
    assert [name for _, name, _ in scene.referee.terms] == [leader.name, target.name]
