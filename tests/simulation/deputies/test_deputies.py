import pytest

from simulation.deputies.history import run_history, run_sharded_history
from simulation.deputies.mutations import MUTATIONS
from simulation.history import replay
from simulation.scene import Scene
from simulation.sharding.fleet import Fleet
from simulation.world import World
from tenure.election.core.liaison import GIVE_UP, Answer, Beat, Farewell, Liaison, Orders
from tenure.election.core.record import Deputy, Peer
from tenure.election.core.timings import PRESETS

# The first seed that catches each mutation. A stale seed only costs a search.
FIRST_SEEDS = {
    "accepting_the_end_of_an_earlier_session": 6,
    "ignoring_a_crew_whose_write_is_unanswered": 17,
    "counting_from_the_answer": 38,
    "taking_an_older_crew_at_its_word": 18,
    "answering_again_after_giving_up": 22,
    "leaving_the_watchdog_its_ordinary_deadline": 4,
}
STYLES = pytest.mark.parametrize("lethal", [False, True], ids=["a command", "work in Python"])


@pytest.mark.slow
@pytest.mark.parametrize(("run", "count"), [(run_history, 40), (run_sharded_history, 8)])
def test_every_promise_holds_in_a_seeded_batch(run, count):
    outcomes = {seed: run(seed) for seed in range(count)}
    for seed, outcome in outcomes.items():
        assert not outcome.violation, replay(seed, run)
    assert sum(outcome.terms for outcome in outcomes.values()) > 2 * count


@pytest.mark.slow
@pytest.mark.parametrize("name", MUTATIONS)
def test_the_simulator_catches(name, monkeypatch):
    mutation = MUTATIONS[name]
    with monkeypatch.context() as patch:
        mutation.apply(patch)
        seed, _ = mutation.first_catch(run_history, [FIRST_SEEDS.get(name, 0), *range(400)])
        print(f"caught by seed {seed}, which belongs in FIRST_SEEDS")
    assert not run_history(seed, **mutation.plan).violation


def test_a_repeated_heartbeat_keeps_no_session_alive_and_an_ended_one_gets_no_farewell():
    liaison, leader = Liaison("b"), Peer("a", "", 1, "")
    liaison.ordered(0, Orders((leader,), crews=((session := Deputy("b", 1),),)))
    assert list(liaison.received(0, "a", Beat(7))) == [(leader, Answer(7, 1))]
    assert not list(liaison.received(1, "a", Beat(7)))
    assert list(liaison.farewell(1)) == [(leader, Farewell(1))]
    assert liaison.news(GIVE_UP).gone == {session} and not list(liaison.farewell(GIVE_UP))


@pytest.fixture
def team():
    def start(count, preset="openshift", kind="leases", lethal=True):
        names = "abcd"[:count]
        replicas = []
        for name in names:
            replicas.append(scene.start(name, kind, PRESETS[preset], liaison={"lethal": lethal}))
            scene.wait(1)
        assert len(scene.store.get("lease").deputies) == min(count - 1, 2)
        return scene, *replicas

    scene = Scene()
    yield start
    scene.close()


@STYLES
@pytest.mark.parametrize("kind", ["leases", "configmapsleases"])
@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_leader_that_vanishes_is_replaced_within_two_seconds(team, count, kind, lethal):
    scene, leader, *_ = team(count, kind=kind, lethal=lethal)
    leader.vanish()
    scene.wait(1.75)
    assert len(scene.referee.terms) == 2


@STYLES
def test_a_term_outlasts_a_minute_without_the_api_and_a_deputy_that_vanishes_in_it(team, lethal):
    scene, leader, *standbys = team(3, lethal=lethal)
    for each in (leader, *standbys):
        scene.cut_off(each, 60)
    standbys[0].vanish()
    scene.wait(120)
    assert scene.leaders() == [leader] and len(scene.referee.terms) == 1
    assert [each.holder for each in scene.store.get("lease").deputies] == [standbys[1].name]


@STYLES
def test_the_only_deputy_can_vanish_or_during_an_outage_exit(team, lethal):
    scene, leader, standby = team(2, lethal=lethal)
    standby.vanish()
    scene.wait(5)
    assert not scene.store.get("lease").deputies
    standby = scene.start("c", "leases", leader.timings, liaison={"lethal": lethal})
    scene.wait(1)
    assert scene.store.get("lease").deputies
    scene.cut_off(leader, 30)
    standby.crash()
    scene.wait(60)
    assert scene.leaders() == [leader] and len(scene.referee.terms) == 1


def test_losing_the_only_deputy_during_an_outage_costs_the_term(team):
    scene, leader, standby = team(2)
    scene.cut_off(leader, 30)
    standby.vanish()
    scene.wait(1.5)
    assert not scene.leaders()


def test_a_leader_that_has_stood_aside_is_no_deputy_of_the_next(team):
    scene, first, *_ = team(3)
    first.set_eligible(False)
    first.work.end()
    scene.wait(20)
    scene.leaders()[0].vanish()
    scene.wait(2)
    assert len(scene.referee.terms) == 3


def test_a_blocked_leader_keeps_its_term(team):
    scene, leader, _ = team(2, "kubernetes")
    leader.paused_until = scene.world.now + 5
    scene.wait(20)
    assert scene.leaders() == [leader] and len(scene.referee.terms) == 1


def test_deputies_add_no_write_at_rest(team):
    scene, *_ = team(4)
    before = len(scene.store.history["lease"])
    scene.wait(100)
    assert len(scene.store.history["lease"]) - before == 3


def test_a_vanished_members_buckets_move_within_two_seconds():
    fleet = Fleet(world := World(0), 6)
    world.calm_at = 0
    for name in "abc":
        member = fleet.start(name, 6, PRESETS["openshift"], liaison={"lethal": True})
        world.run(until=world.now + 3)
    member.vanish()
    assert fleet.disorder()
    world.run(until=world.now + 1.8)
    assert "nobody" not in fleet.disorder()
    fleet.close()
