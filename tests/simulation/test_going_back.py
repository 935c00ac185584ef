"""Scripted histories in which the lock, or all of etcd, goes back in time."""

import pytest

from simulation.scene import TIMINGS
from simulation.world import Violation
from tenure.election.core.actions import Copied, Restored
from tenure.election.core.record import State


def last(scene, state):
    return next(s for s in reversed(scene.store.history["lease"]) if s.mark.state == state)


def second_term(scene):
    """Return a leader that took over from a clean release, and a snapshot of that release."""
    first = scene.join("first")
    first.terminate()
    scene.wait(2 * TIMINGS.lease)
    snapshot = scene.store.snapshot()
    for _ in range(50):
        scene.store.edit_label("lease")
    leader = scene.join("a")
    assert scene.leaders() == [leader]
    return leader, snapshot


def tokens(scene):
    return [token for _, _, token in scene.referee.terms]


def waits_out_the_lease(scene, successor):
    scene.wait(TIMINGS.lease - 1)
    assert successor not in scene.leaders()
    scene.wait(TIMINGS.lease)
    return scene.leaders() == [successor]


@pytest.mark.parametrize("manager", ["kubectl", ""], ids=["managed fields", "no managed fields"])
def test_a_standby_waits_out_an_old_release(scene, manager):
    leader, _ = second_term(scene)
    standby = scene.join("b")
    scene.cut_off(leader, 100)
    scene.store.put_back("lease", last(scene, State.RELEASED), manager)
    assert waits_out_the_lease(scene, standby)


@pytest.mark.parametrize("manager", ["kubectl", ""], ids=["managed fields", "no managed fields"])
def test_a_standby_waits_out_an_old_offer_to_itself(scene, manager):
    first, second = scene.join("a"), scene.join("b")
    scene.store.request_handover("lease", "b", 5)
    scene.wait(2 * TIMINGS.lease)
    offer = last(scene, State.OFFERED)
    scene.store.request_handover("lease", "a", 5)
    scene.wait(2 * TIMINGS.lease)
    assert (scene.leaders(), offer.record.holder) == ([first], second.name)
    scene.cut_off(first, 100)
    scene.store.put_back("lease", offer, manager)
    assert waits_out_the_lease(scene, second)


def test_a_newcomer_waits_out_an_old_release(scene):
    scene.cut_off(second_term(scene)[0], 100)
    scene.store.put_back("lease", last(scene, State.RELEASED))
    newcomer = scene.join("b")
    assert newcomer.rewinds == [Copied(0, "kubectl")]
    assert waits_out_the_lease(scene, newcomer)


def test_without_managed_fields_a_newcomer_believes_an_old_release(scene):
    scene.cut_off(second_term(scene)[0], 100)
    scene.store.put_back("lease", last(scene, State.RELEASED), "")
    with pytest.raises(Violation, match="overlap: b_2"):
        scene.join("b")


def test_an_old_record_of_a_holder_proved_dead_is_waited_out(scene):
    first = scene.join("first", stubborn=False)
    both = [scene.join(identity, state_directory=True) for identity in "ab"]
    copy = scene.store.get("lease")
    first.crash()
    scene.wait(TIMINGS.lease / 2)
    (leader,) = scene.leaders()
    both.remove(leader)
    scene.cut_off(leader, 100)
    scene.store.put_back("lease", copy)
    assert waits_out_the_lease(scene, both[0])


def test_an_old_release_under_a_go_leader_is_waited_out(scene):
    scene.join("first").terminate()
    scene.wait(2 * TIMINGS.lease)
    copy, go, standby = scene.store.get("lease"), scene.join("go", go=True), scene.join("b")
    scene.cut_off(go, 100)
    scene.store.put_back("lease", copy)
    assert waits_out_the_lease(scene, standby)


@pytest.mark.parametrize("bump", [False, True])
def test_a_restore_is_waited_out_and_tokens_keep_rising(scene, bump):
    leader, snapshot = second_term(scene)
    standby = scene.join("b")
    scene.cut_off(leader, 1000)
    scene.store.restore(snapshot, bump=bump)
    assert waits_out_the_lease(scene, standby)
    assert [type(notice) for notice in standby.rewinds] == [Restored]
    # The lock itself tells a replica that knows nothing of the restore.
    standby.terminate()
    scene.wait(2 * TIMINGS.lease)
    scene.join("c")
    assert tokens(scene) == sorted(set(tokens(scene)))
    assert len(tokens(scene)) == 4


def test_a_restore_is_noticed_after_the_revision_has_caught_up(scene):
    leader, snapshot = second_term(scene)
    standby = scene.join("b")
    scene.cut_off(leader, 1000)
    scene.store.restore(snapshot)
    for _ in range(100):
        scene.store.edit_label("lease")
    assert waits_out_the_lease(scene, standby)
    assert [type(notice) for notice in standby.rewinds] == [Restored]


def test_a_watch_cache_from_before_a_restore_does_not_keep_the_lock_idle(scene):
    leader, snapshot = second_term(scene)
    stale = scene.store.get("lease")
    scene.store.restore(snapshot)
    for _ in range(3 * TIMINGS.lease):
        leader.elector.watched(leader.clock(), 0, stale)
        scene.wait(1)
    assert (scene.leaders(), len(leader.rewinds)) == ([leader], 1)


def test_a_newcomer_right_after_a_restore_overlaps_a_leader_that_is_cut_off(scene):
    leader, snapshot = second_term(scene)
    scene.cut_off(leader, 100)
    scene.store.restore(snapshot)
    with pytest.raises(Violation, match="overlap: b_2"):
        scene.join("b")


@pytest.mark.parametrize("bump", [False, True])
def test_when_no_replica_outlives_a_restore_only_a_bump_keeps_tokens_rising(scene, bump):
    leader, snapshot = second_term(scene)
    leader.crash()
    scene.wait(TIMINGS.lease)
    scene.store.restore(snapshot, bump=bump)
    scene.join("b")
    assert (tokens(scene)[2] > tokens(scene)[1]) == bump
