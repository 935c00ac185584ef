"""The driver of an election, over scripted lock objects and on simulated time."""

import pytest
from simulation import network
from simulation.scene import TIMINGS, Scene

from tenure.errors import TenureError
from tenure.kube.errors import ApiError


@pytest.fixture
def scene():
    yield (scene := Scene())
    scene.close()


def refuse(monkeypatch, method, error):
    async def refused(*_):
        raise error

    monkeypatch.setattr(network.Lock, method, refused)


def events(replica):
    return [(event["reason"], event["message"]) for event in replica.client.events]


def test_a_term_is_reported_renewed_and_released(scene):
    leader = scene.join("a")
    scene.wait(2 * TIMINGS.lease)
    status = leader.campaign.replica_status()
    assert (status.leader, status.token) == ("a_0", leader.work.token)
    assert TIMINGS.renew - 2 * TIMINGS.retry < status.remaining <= TIMINGS.renew
    leader.terminate()
    scene.wait(2 * TIMINGS.lease)
    assert (leader.alive, scene.store.get("lease").record.holder) == (False, "")
    assert [text for _, text in events(leader)] == ["a_0 became leader", "a_0 stopped leading"]


def test_a_leader_that_is_cut_off_stops_at_the_renew_deadline(scene, caplog):
    leader = scene.join("a")
    scene.cut_off(leader, 100)
    scene.wait(TIMINGS.renew - 1)
    assert not leader.work.stopping
    scene.wait(1)
    assert leader.work.stopping
    assert leader.campaign.replica_status().token is None
    assert "timed out waiting for the condition (last error: no answer)" in caplog.text


def test_a_leader_that_was_paused_says_so_in_whatever_order_it_wakes(scene, caplog):
    leader = scene.join("a")
    for pauses in range(1, 21):
        assert scene.leaders() == [leader]
        leader.paused_until = scene.world.now + TIMINGS.lease
        scene.wait(3 * TIMINGS.lease)
        assert caplog.text.count(": the process stood still") == pauses
    assert "timed out" not in caplog.text


def test_a_silent_leader_makes_a_standby_reopen_its_watches(scene):
    leader, standby = scene.join("a"), scene.join("b")
    scene.wait(TIMINGS.lease)
    watch = standby.watches[0]
    assert standby.silences == []
    leader.crash()
    scene.wait(3 * TIMINGS.retry)
    assert (len(standby.silences), standby.work) == (1, None)
    assert standby.watches[0] is not watch


def test_a_restore_has_the_caches_listed_again(scene):
    leader, snapshot = scene.join("a"), scene.store.snapshot()
    scene.wait(TIMINGS.lease)
    scene.store.restore(snapshot)
    scene.wait(TIMINGS.lease)
    assert leader.client.relists == 1
    assert "EtcdRestored" in dict(events(leader))


def test_a_warning_is_logged_while_there_is_no_lock_and_posted_once_there_is(scene, caplog):
    replica = scene.start("a", "leases", TIMINGS)
    replica.set_eligible(False)
    scene.wait(1)
    replica.loop.run(replica.campaign.warn, "Unable", "the cache failed")
    scene.wait(1)
    assert events(replica) == []
    assert "no event says 'the cache failed', since simulated/simulated is missing" in caplog.text
    scene.join("b")
    replica.loop.run(replica.campaign.warn, "Unable", "the cache failed")
    scene.wait(1)
    assert events(replica) == [("Unable", "the cache failed")]


def test_an_exception_in_the_timer_ends_the_term_and_the_campaign(scene):
    leader = scene.join("a")
    # Only the timer calls the elector next, since no request is in flight.
    leader.elector.advance = lambda now, wall: 1 / 0
    with pytest.raises(ZeroDivisionError):
        scene.wait(2 * TIMINGS.retry)
    assert (leader.alive, leader.work.stopping) == (False, True)


def test_a_lasting_403_at_the_start_is_fatal_after_a_few_seconds(scene, monkeypatch):
    refuse(monkeypatch, "write", ApiError(403, {"message": "forbidden"}))
    scene.join("a")
    scene.wait(4)
    with pytest.raises(TenureError, match="cannot use the lock simulated/simulated: forbidden"):
        scene.wait(2)


def test_a_403_is_not_fatal_once_somebody_has_led(scene, monkeypatch):
    leader = scene.join("a")
    with monkeypatch.context() as patch:
        refuse(patch, "write", ApiError(403, {"message": "forbidden"}))
        scene.wait(2 * TIMINGS.lease)
    assert (leader.alive, scene.leaders()) == (True, [])
    scene.wait(TIMINGS.lease)
    assert scene.leaders() == [leader]
