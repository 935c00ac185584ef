"""A Tenure replica: the shipped `Elector`, driven as `campaign.driver` drives it."""

from functools import partial
from math import inf

from simulation.process import NO_ANSWER, TICK, Process, Watch
from simulation.store import CONFLICT
from simulation.work import Work
from simulation.world import Violation
from tenure.election.core import actions
from tenure.election.core.machine import Elector, Phase
from tenure.election.core.record import State


class Replica(Process):
    is_go = False

    def __init__(
        self,
        cluster,
        name,
        kind,
        timings,
        rate=1.0,
        *,
        wait_after_create=False,
        may_watch=True,
        state_directory=False,
        stubborn=True,
    ):
        super().__init__(cluster, name, kind, timings, rate)
        parts = len(self.objects)
        self.elector = Elector(name, timings, parts, wait_after_create=wait_after_create)
        self.wait_after_create, self.stubborn = wait_after_create, stubborn
        self._may_watch, self._state_directory = may_watch, state_directory
        self.work = None
        self.watches = {}
        # The objects in which it has seen a write of Tenure's.
        self.known = set()
        # The highest token of its own terms, and of those that it has seen renewed.
        self.seen_token = 0
        # The marks of its running or last term's renewals.
        self._renewals = set()
        # When it was told that the holder had fallen silent, and what else it was told.
        self.silences, self.rewinds = [], []
        self._eligible = True
        self._attempts = [0] * parts
        self._newest = [0] * parts
        self._term_uids = []
        self._timer_at = inf
        self._started = False
        self.note(f"has {wait_after_create=}, {may_watch=}, {state_directory=}")
        self._first_contact(0)

    @property
    def provably_dead(self):
        return not self.alive and not (self.work and self.work.running)

    def terminate(self):
        if not self._started:
            self.exit("exits")
            return
        self.elector.stop()
        if self.work and self.work.running:
            self.work.drain()
        self._advance()

    def set_eligible(self, eligible):
        """Do as a manager does when its caches fail, and when they recover."""
        self._eligible = eligible
        self.elector.set_eligible(eligible)
        if not eligible and self.work and self.work.running:
            self.work.drain()
        self._advance()

    def has_seen_past(self, snapshot):
        """Whether it knows of a write of Tenure's that came after `snapshot`, in each object."""
        _, history = snapshot
        for view, name in zip(self.elector.views, self.objects, strict=True):
            seen, kept = view.snapshot, history[name][-1]
            later = seen in self.store.history[name][len(history[name]) :]
            if not (later and seen.mark and not seen.copied_by and seen.mark != kept.mark):
                return False
        return True

    def crash(self):
        if self.work:
            self.work.orphan()
        self.exit("crashes")

    def exit(self, how):
        while self.watches:
            self.watches.popitem()[1].close()
        super().exit(how)

    def work_stopped(self):
        self.elector.work_stopped()
        self._advance()

    def _first_contact(self, part):
        if part < len(self.objects):
            self._read(part, then=partial(self._first_contact, part + 1))
        elif not self._started:
            self._started = True
            self._advance()
            for each in range(part if self._may_watch else 0):
                self._watch(each)

    def _advance(self):
        if not self._started:
            return
        elector, now = self.elector, self.clock()
        for action in elector.advance(now, self.wall()):
            self._carry_out(action)
        if self.alive and not now < elector.wake_at < inf:
            raise Violation("spin", f"at {now}, {self.name} asks to wake at {elector.wake_at}")
        self._arm()

    def _arm(self):
        # A timer that is set too early re-arms itself, which is cheaper than one for each input.
        if (wake_at := self.elector.wake_at) < self._timer_at:
            self._timer_at = wake_at
            self.later(self.when(wake_at) - self.world.now + TICK, self._ring, wake_at)

    def _ring(self, set_for):
        if set_for == self._timer_at:
            self._timer_at = inf
            if self.elector.wake_at <= self.clock():
                self._advance()
            else:
                self._arm()

    def _carry_out(self, action):
        match action:
            case actions.Write(_, _, record, mark, handover):
                self.note("sends write", mark.serial, mark.state, "against", action.base)
                if self.elector.phase is Phase.LEADING:
                    self._renewals.add(mark)
                elif mark.state == State.HELD and not self._eligible:
                    raise Violation("ineligible", f"{self.name} campaigns")
                self._write(action, record, mark, handover)
            case actions.Extend(deadline):
                self.note("may work until", self.when(deadline))
                self.work.extend(deadline)
            case actions.Read(part):
                self._read(part, then=self._advance)
            case actions.Accept(_, base, handover):
                self.note("accepts the handover")
                if not self._eligible:
                    raise Violation("ineligible", f"{self.name} accepts a handover")
                self._write(action, base.record, base.mark, handover)
            case actions.Rewatch(part):
                self.note("replaces its watch")
                self._watch(part)
            case actions.Begin(token, deadline):
                self._term_uids = [view.snapshot.uid for view in self.elector.views]
                if not self._eligible:
                    raise Violation("ineligible", f"{self.name} begins a term")
                self.work = Work(self, token, deadline)
                self.seen_token, self._renewals = token, set()
            case actions.Silent():
                self.silences.append(self.world.now)
            case actions.Copied() | actions.Restored():
                self.note("notices", action)
                self.rewinds.append(action)
                if isinstance(action, actions.Restored):
                    self._newest[action.part] = 0
            case actions.Drain(successor):
                self.note("drains for", successor)
                self.work.drain()
            case actions.End(reason):
                self.note("ends its term:", reason)
                self.work.end()
            case actions.Announce(leader) if self._state_directory and leader != self.name:
                self.later(0, self._await_death, leader)
            case actions.Done():
                self.exit("exits")

    def _await_death(self, holder):
        other = self.cluster.replicas.get(holder)
        if not other or self.elector.leader != holder:
            return
        if other.provably_dead:
            self.note("proves", holder, "dead")
            self.elector.proved_dead(holder)
            self._advance()
        else:
            self.later(self.timings.retry, self._await_death, holder)

    def _read(self, part, then):
        asked_at = self.clock()

        def done(result):
            if result is not NO_ANSWER:
                self.note("reads", result)
                self.elector.replied(self.clock(), part, result, asked_at)
                self._shown(part, result)
            then()

        self.request(
            partial(self.store.get, self.objects[part]), self.timings.request_timeout, done
        )

    def _write(self, write, *content):
        asked_at = self.clock()

        def done(result):
            self.note("is answered:", result)
            if result is NO_ANSWER or result is CONFLICT:
                self.elector.write_failed(write, refused=result is CONFLICT)
            else:
                self.elector.replied(self.clock(), write.part, result, asked_at)
                self._shown(write.part, result)
            self._advance()

        swap = partial(self.store.swap, self.name, self.objects[write.part], write.base, *content)
        self.request(swap, self.timings.request_timeout, done)

    def _shown(self, part, snapshot):
        """Hold the leader to ending its term, which no overlap would show: the mark covers it."""
        view = self.elector.views[part]
        if mark := view.snapshot.mark:
            self.known.add(part)
            writer = self.cluster.replicas.get(mark.holder)
            if writer and mark in writer._renewals and not view.snapshot.copied_by:
                self.seen_token = max(self.seen_token, writer.work.token)
        # After a restore, a watch event is believed only once a read has confirmed it.
        if snapshot.version > max(self._newest[part], view.lost_version):
            self._newest[part] = snapshot.version
            if self.elector.phase is Phase.LEADING and (
                snapshot.record.holder != self.name or snapshot.uid != self._term_uids[part]
            ):
                self._must_end()

    def _must_end(self):
        self._advance()
        if self.elector.phase is Phase.LEADING:
            raise Violation("deposed", f"{self.name} leads on, though it saw the lock change hands")

    def _watch(self, part):
        if stalled := self.watches.pop(part, None):
            stalled.close()
        self._attempts[part] += 1
        attempt = self._attempts[part]

        def opened(result):
            if attempt != self._attempts[part] or part in self.watches:
                return
            if result is NO_ANSWER:
                self.break_watch(part)
                return
            stale = self.world.now < self.world.calm_at and self.cluster.stale_watches
            self.elector.watch_changed(part, watching=True)
            self.watches[part] = Watch(
                self,
                self.objects[part],
                partial(self._watched, part),
                behind=self.world.random.randrange(8) if stale else 0,
            )

        self.request(lambda: None, self.timings.request_timeout, opened)

    def break_watch(self, part):
        if not self._started or not self._may_watch:
            return
        if broken := self.watches.pop(part, None):
            broken.close()
        self._attempts[part] += 1
        self.elector.watch_changed(part, watching=False)
        self._advance()
        pause = min(self.timings.retry, 5) * self.world.random.uniform(0.5, 1)
        self.later(pause, self._reopen, part, self._attempts[part])

    def _reopen(self, part, attempt):
        if attempt == self._attempts[part]:
            self._watch(part)

    def _watched(self, part, old, new):
        self.note("watches", new)
        if new.uid:
            self.elector.watched(self.clock(), part, new)
            self._shown(part, new)
        else:
            self.elector.watched_deletion(self.clock(), part, old.uid)
            if self.elector.phase is Phase.LEADING and old.uid == self._term_uids[part]:
                self._must_end()
        self._advance()
