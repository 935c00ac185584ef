"""Scripted histories: silent holders, ineligible replicas, and a server that asks for a pause."""

import pytest

from simulation.scene import TIMINGS
from tenure.election.core.actions import Read, Write
from tenure.election.core.machine import Elector, Phase
from tenure.election.core.record import Snapshot, State, TermAnnotation

RELEASED = Snapshot("uid", 1, mark=TermAnnotation("b_1", State.RELEASED, 1, 1))


@pytest.mark.parametrize("kind", ["leases", "configmapsleases"])
def test_each_silence_of_the_holder_is_reported_once(scene, kind):
    leader, standby = scene.join("a", kind), scene.join("b", kind)
    for count in (1, 2):
        scene.wait(30)
        assert len(standby.silences) == count - 1
        scene.cut_off(leader, 5.5)
        scene.wait(8)
        assert len(standby.silences) == count
    leader.crash()
    scene.wait(2.5 * TIMINGS.retry + 0.1)
    assert len(standby.silences) == 3
    scene.wait(30)
    assert (scene.leaders(), len(standby.silences)) == ([standby], 3)


def test_a_holder_proved_dead_is_reported_silent_before_the_takeover(scene):
    leader, standby = scene.join("a"), scene.join("b")
    leader.crash()
    leader.work._stop()
    standby.elector.proved_dead(leader.name)
    standby.set_eligible(True)
    assert standby.silences == [scene.world.now]
    scene.wait(0.1)
    assert scene.leaders() == [standby]


def test_a_release_and_a_handover_are_no_silence(scene):
    first, second = scene.join("a"), scene.join("b")
    scene.store.request_handover("lease", "b", 5)
    scene.wait(2 * TIMINGS.lease)
    second.terminate()
    scene.wait(2 * TIMINGS.lease)
    assert len(scene.referee.terms) == 3
    assert first.silences == second.silences == []


def test_an_ineligible_leader_releases_and_stands_aside_until_it_is_eligible(scene):
    leader = scene.join("a")
    leader.set_eligible(False)
    scene.wait(4 * TIMINGS.lease)
    assert (scene.leaders(), scene.store.get("lease").record.holder) == ([], "")
    leader.set_eligible(True)
    scene.wait(0.1)
    assert scene.leaders() == [leader]


def test_an_ineligible_standby_follows_the_lock_and_accepts_no_handover(scene):
    leader, standby = scene.join("a"), scene.join("b")
    standby.set_eligible(False)
    scene.store.request_handover("lease", "b", 5)
    scene.wait(2 * TIMINGS.lease)
    assert (len(scene.referee.terms), standby.elector.leader) == (1, leader.name)


def next_request(elector, now):
    while not (sent := [a for a in elector.advance(now, now) if isinstance(a, Read | Write)]):
        now = elector.wake_at
    return now, sent[0]


@pytest.mark.parametrize(("delay", "retried_after"), [(1, 1), (4, 4), (32, 5.98)])
def test_a_renewal_heeds_retry_after_while_the_term_can_still_be_saved(delay, retried_after):
    elector = Elector("a_1", TIMINGS)
    elector.replied(0, 0, RELEASED, 0)
    _, claim = next_request(elector, 0)
    elector.replied(0, 0, Snapshot("uid", 2, claim.record, "1", claim.term), 0)
    refused_at, renewal = next_request(elector, 0)
    elector.write_failed(renewal, refused=True)
    elector.retry_after(refused_at, 0, delay, write=True)
    now, request = next_request(elector, refused_at)
    assert now - refused_at == pytest.approx(retried_after)
    assert (type(request), elector.phase) == (Write, Phase.LEADING)


@pytest.mark.parametrize(("delay", "retried_after"), [(8, 8), (3600, TIMINGS.lease)])
def test_a_read_heeds_retry_after_for_a_lease_at_most(delay, retried_after):
    elector = Elector("a_1", TIMINGS)
    next_request(elector, 0)
    elector.retry_after(0, 0, delay, write=False)
    assert next_request(elector, 0) == (retried_after, Read(0))
