"""A manager's decisions, with the clock passed in."""

from math import inf

import pytest

from tenure.election.core.timings import Timings
from tenure.runtime.replica.phases import Ability, Action, Phase, Phases

# An offer lasts 5 s, and cancelled work has 2.5 s to stop.
TIMINGS = Timings(15, 10, 2)


def standby(ability=Ability.ALL, rejoin=True, election=True):
    phases = Phases(TIMINGS, 25, rejoin=rejoin, election=election)
    phases.assessed(0, ability)
    assert phases.advance(0)[-1] is Action.JOIN
    return phases


def leader(ability=Ability.ALL, **options):
    phases = standby(ability, **options)
    phases.saw_term(handing_over=False, lost=False)
    assert phases.advance(0) == [Action.START_WORK]
    return phases


def test_a_replica_joins_once_its_caches_have_settled():
    phases = Phases(TIMINGS, 25, rejoin=True, election=True)
    assert phases.advance(100) == []
    phases.assessed(101, Ability.ALL)
    assert phases.advance(101) == [Action.CAMPAIGN, Action.JOIN]


def test_a_signal_ends_a_standby():
    phases = standby()
    phases.signalled()
    assert (phases.advance(1), phases.phase, phases.failed) == ([], Phase.DONE, False)


def test_a_signal_drains_then_cancels_then_aborts():
    phases = leader()
    phases.signalled()
    assert (phases.advance(1), phases.wake_at) == ([Action.DRAIN], 26)
    assert (phases.advance(26), phases.wake_at) == ([Action.CANCEL], 28.5)
    assert phases.advance(28.5) == [Action.ABORT]


def test_a_second_signal_cuts_the_grace_short():
    phases = leader()
    phases.signalled()
    phases.advance(1)
    phases.signalled()
    assert phases.advance(2) == [Action.CANCEL]
    assert phases.phase is not Phase.DONE
    phases.work_stopped()
    assert (phases.advance(3), phases.phase) == ([], Phase.DONE)


@pytest.mark.parametrize("rejoin", [True, False])
def test_a_loss_cancels_at_once_and_then_rejoins_or_fails(rejoin):
    phases = leader(rejoin=rejoin)
    phases.saw_term(handing_over=False, lost=True)
    assert (phases.advance(1), phases.wake_at) == ([Action.DRAIN, Action.CANCEL], inf)
    phases.work_stopped()
    assert phases.advance(2) == [Action.REJOIN] * rejoin
    assert rejoin or (phases.phase is Phase.DONE and phases.failed)


def test_a_handover_is_no_loss():
    phases = leader(rejoin=False)
    phases.saw_term(handing_over=True, lost=False)
    assert phases.advance(1) == [Action.DRAIN]
    phases.work_stopped()
    assert phases.advance(2) == [Action.REJOIN]


def test_an_unable_leader_steps_down_stays_out_and_comes_back():
    phases = leader(rejoin=False)
    phases.assessed(1, Ability.NONE)
    assert phases.advance(1) == [Action.STEP_DOWN, Action.DRAIN]
    phases.work_stopped()
    assert phases.advance(2) == [Action.STAND_ASIDE, Action.REJOIN]
    phases.saw_lock(2, vacant=True)
    assert phases.advance(1000) == []
    phases.assessed(1001, Ability.ALL)
    assert phases.advance(1001) == [Action.CAMPAIGN]


@pytest.mark.parametrize("ability", [Ability.NONE, Ability.SOME])
def test_without_an_election_the_term_goes_on(ability):
    assert leader(ability, election=False).advance(1000) == []


def test_a_partly_able_replica_takes_only_a_lock_that_stays_vacant():
    phases = standby(Ability.SOME)
    phases.saw_lock(10, vacant=True)
    assert (phases.advance(10), phases.wake_at) == ([], 15)
    phases.saw_lock(11, vacant=False)
    assert phases.advance(20) == []
    phases.saw_lock(20, vacant=True)
    assert phases.advance(25) == [Action.CAMPAIGN]
    phases.saw_lock(26, vacant=False)
    assert phases.advance(26) == [Action.STAND_ASIDE]


def test_a_partly_able_leader_offers_the_lock_and_keeps_it_until_one_accepts():
    phases = leader()
    phases.assessed(100, Ability.SOME)
    decided = {now: actions for now in range(100, 140) if (actions := phases.advance(now))}
    assert decided == {now: [Action.OFFER_HANDOVER] for now in (105, 120, 135)}
    phases.saw_term(handing_over=True, lost=False)
    assert phases.advance(140) == [Action.DRAIN]
    phases.work_stopped()
    assert phases.advance(141) == [Action.STAND_ASIDE, Action.REJOIN]
