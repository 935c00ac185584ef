"""Ways to break each rule of the deputies. A late farewell is left to the model."""

from functools import partial
from math import inf

from simulation import mutations
from simulation.process import Process
from tenure.election.core.liaison import Liaison
from tenure.election.core.lock_view import LockView
from tenure.election.core.peering import Seat
from tenure.election.core.timings import PRESETS

MUTATIONS = {}
breaks = partial(mutations.breaks, into=MUTATIONS, timings=(PRESETS["fast"],), peers=1)


@breaks(LockView, "is_deserted", "overlap", "flicker", replicas=3)
def acting_alone(real, view):
    return bool(view.gone.intersection(view.snapshot.deputies))


@breaks(LockView, "is_deserted", "overlap", "flicker")
def accepting_the_end_of_an_earlier_session(real, view):
    view.ever_gone = getattr(view, "ever_gone", set()) | {each.holder for each in view.gone}
    return (
        bool(view.snapshot.deputies)
        and {e.holder for e in view.snapshot.deputies} <= view.ever_gone
    )


@breaks(Liaison, "deadline", "overlap", "flicker")
def ignoring_a_crew_whose_write_is_unanswered(real, liaison):
    stored = liaison._crews[min(liaison._crews)]
    return max((liaison._promises[each] for each in stored), default=inf)


@breaks(Seat, "outdated", "overlap", "isolate")
def trusting_a_removal_that_is_unanswered(real, seat):
    part = real(seat)
    seat.oldest = seat.peering.crew[0]
    return part


@breaks(Liaison, "_answered", "overlap", "rough_peers", "flicker", "isolate", replicas=2)
def counting_from_the_answer(real, liaison, now, contact, sent, session):
    real(liaison, now, contact, now, session)


@breaks(Liaison, "_goes_on", "overlap", "flicker", "rough_peers")
def answering_again_after_giving_up(real, liaison, now, contact):
    return bool(contact.our_session)


@breaks(LockView, "_rewind", "overlap", "flicker", "put_back")
def taking_an_older_crew_at_its_word(real, view, old, new):
    return None if new.deputies else real(view, old, new)


@breaks(Process, "set_limit", "overlap", "isolate")
def leaving_the_watchdog_its_ordinary_deadline(real, process, deadline):
    """The watchdog hears nothing."""
