"""Ways to break each safety rule, as patches around the shipped code."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from math import inf

from msgspec import structs

from simulation.plan import SUBSECOND, TWO_HOMES
from simulation.replica import Replica
from simulation.store import Store
from tenure.election.core.lock_view import LockView, SentWrite
from tenure.election.core.machine import Elector, Phase
from tenure.election.core.notes import Notes
from tenure.election.core.record import Snapshot, State
from tenure.election.core.rivals import Rivals
from tenure.election.core.timings import PRESETS, Timings


@dataclass(frozen=True)
class Mutation:
    """One broken safety rule, and the check that must catch it."""

    owner: type
    attribute: str
    # Takes the real method or property, and then its arguments.
    broken: Callable
    # The check that must catch it, and the kind of history in which to look.
    check: str
    plan: dict

    def apply(self, monkeypatch):
        real = vars(self.owner)[self.attribute]
        if isinstance(real, property):
            patched = property(lambda instance: self.broken(real.fget, instance))
        else:

            def patched(*args):
                return self.broken(real, *args)

        monkeypatch.setattr(self.owner, self.attribute, patched)

    def first_catch(self, run_history, seeds):
        """Return the first of `seeds` whose history fails this check, and the violation."""
        for seed in seeds:
            violation = run_history(seed, **self.plan).violation
            if violation and violation.check == self.check:
                return seed, violation
        raise AssertionError(f"no history failed the check {self.check!r}")


MUTATIONS = {}


def breaks(owner, attribute, check, *faults, go="", into=MUTATIONS, **plan):
    def register(broken):
        fixed = {"faults": faults, "go": go, **plan}
        into[broken.__name__] = Mutation(owner, attribute, broken, check, fixed)
        return broken

    return register


@breaks(LockView, "sending", "overlap", "partition", "rough_network")
def owning_a_write_before_it_is_confirmed(real, view, now, record, mark):
    real(view, now, record, mark)
    view.own = SentWrite(record, mark, now, now)


@breaks(LockView, "observe", "overlap", "partition", "pause", "rough_network")
def timing_the_term_from_the_reply(real, view, now, new, asked_at):
    before, news = view.own, real(view, now, new, asked_at)
    if view.own and view.own is not before:
        view.own = structs.replace(view.own, counts_from=now)
    return news


@breaks(Elector, "loss", "revival", "pause", "rough_network")
def reviving_a_term_with_a_late_reply(real, elector, now):
    return "" if elector.deadline <= now < elector.confirmed_until() else real(elector, now)


@breaks(Store, "matches", "overlap", "partition", "terminate")
def writing_without_the_version(real, store, base, current):
    return base.uid == current.uid


@breaks(Store, "matches", "deposed", "delete", "spoil_watch")
def writing_without_the_uid(real, store, base, current):
    return not current.uid or real(store, base, current)


@breaks(Elector, "advance", "overlap", "edit_label")
def trusting_the_timestamp_in_the_record(real, elector, now, wall):
    for view in elector.views:
        if stamp := view.snapshot.record.renew_time:
            age = wall - datetime.fromisoformat(stamp).timestamp()
            view._record_changed_at = view._term_changed_at = now - age
    return real(elector, now, wall)


@breaks(Elector, "loss", "deposed", "wipe", "pause", go="wild")
def leading_on_after_a_foreign_change(real, elector, now):
    reason = real(elector, now)
    return "" if reason.startswith("another writer") else reason


@breaks(LockView, "_history_lost", "overlap", "wipe", "partition")
def taking_a_wipe_for_a_release(real, view, old, new):
    return new.uid != old.uid and real(view, old, new)


@breaks(LockView, "observe", "overlap", "delete", "partition")
def taking_a_deletion_for_a_release(real, view, now, new, asked_at):
    news = real(view, now, new, asked_at)
    if not view.snapshot.uid:
        view.needs_reserving = view._existed = False
    return news


@breaks(LockView, "_rewind", "overlap", "put_back", "terminate", "partition")
def taking_an_older_copy_for_a_release(real, view, old, new):
    return None


@breaks(LockView, "_rewind", "overlap", "put_back", "handover", "partition", replicas=3)
def taking_an_older_copy_for_an_offer(real, view, old, new):
    return None if new.mark and new.mark.state == State.OFFERED else real(view, old, new)


@breaks(LockView, "_rewind", "overlap", "put_back", "terminate", "partition", "crash")
def noticing_only_copies_older_than_what_was_seen(real, view, old, new):
    return real(view, old, structs.replace(new, copied_by=""))


@breaks(LockView, "_rewind", "overlap", "restore", "terminate", "partition")
def taking_a_restored_record_at_its_word(real, view, old, new):
    return None


@breaks(Elector, "token_offset", "token", "restore")
def letting_tokens_fall_with_the_revision(real, elector):
    return 0


@breaks(LockView, "unproven", "overlap", "delete", "partition", "crash", wait_after_create=False)
def taking_a_missing_lock_for_a_first_start(real, view):
    return False


@breaks(LockView, "recalled", "overlap", "wipe", "partition", "crash", wait_after_create=False)
def overlooking_the_past_of_a_blank_lock(real, view, now, reservation, changes):
    real(view, now, reservation, changes[-1:])


@breaks(Snapshot, "moved", "token", "move", "terminate", kinds=("leases",))
def letting_tokens_fall_in_a_new_cluster(real, snapshot):
    return False


@breaks(Rivals, "surveyed", "overlap", "terminate", **TWO_HOMES)
def leading_beside_another_namespace(real, rivals, now, asked_at, found):
    real(rivals, now, asked_at, {})


@breaks(Rivals, "cleared", "overlap", "terminate", **TWO_HOMES)
def surveying_only_before_the_claim(real, rivals, now, claim):
    return True


@breaks(Notes, "claiming", "note", "terminate", "partition", go="tame", kinds=("leases",))
def inheriting_a_note_from_any_earlier_term(real, notes, now, base):
    notes.inherited = base.mark.note if base.mark else ""


@breaks(Elector, "set_eligible", "ineligible", "stand_aside")
def campaigning_while_ineligible(real, elector, eligible):
    pass


@breaks(Elector, "stop", "overlap", "terminate")
def releasing_before_the_work_has_stopped(real, elector):
    real(elector)
    elector.work_stopped()


@breaks(LockView, "free_at", "overlap", "pause", "partition", go="wild")
def ignoring_the_annotation_of_a_blanked_record(real, view):
    free_at = real(view)
    return free_at if view.snapshot.record.holder or free_at == inf else view.barrier


@breaks(Elector, "confirmed_until", "overlap", "terminate", kinds=("configmapsleases", "leases"))
def leading_on_half_of_a_dual_lock(real, elector):
    first = elector.confirmed_write(elector.views[0])
    if first and elector.phase is Phase.STANDBY:
        return first.counts_from + elector.timings.renew
    return real(elector)


@breaks(
    Timings, "counts_whole_seconds", "overlap with Go", "partition", go="tame", timings=(SUBSECOND,)
)
def counting_renewals_that_go_cannot_see(real, timings):
    return False


@breaks(
    Timings,
    "foreign_lease",
    "overlap with Go",
    "partition",
    go="tame",
    timings=(PRESETS["kubernetes"],),
)
def waiting_only_a_lease_for_go(real, timings):
    return timings.lease


@breaks(LockView, "observe", "overlap", "handover", "pause", "partition", replicas=3)
def working_on_an_offer(real, view, now, new, asked_at):
    news, mark = real(view, now, new, asked_at), new.holder_mark
    if news and mark and mark.state == State.OFFERED and view.names_us:
        held = structs.replace(mark, state=State.HELD, serial=2**31)
        view.own = SentWrite(new.record, held, now, now)
    return news


@breaks(Replica, "provably_dead", "overlap", "crash")
def taking_a_dead_wrapper_for_dead_work(real, replica):
    return not replica.alive


@breaks(Elector, "_campaign", "token", "delete", "wipe")
def using_the_transition_count_as_the_token(real, elector, now, wall):
    for action in real(elector, now, wall):
        if hasattr(action, "token"):
            action = structs.replace(action, token=elector.views[0].snapshot.record.transitions)
        yield action


@breaks(Elector, "_look", "no leader", "spoil_watch", "terminate")
def never_reading_beside_the_watch(real, elector, now):
    elector._due(now, now + elector.timings.lease)
    return ()


@breaks(Elector, "_due", "spin", "crash")
def waking_for_a_time_that_has_passed(real, elector, now, at):
    elector.wake_at = min(elector.wake_at, at)
    return at <= now
