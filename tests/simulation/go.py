"""A model of a client-go candidate, quirks included.

Its life is a generator that yields either a pause, in seconds, or a request for the store.
"""

from functools import partial
from math import inf

from simulation.process import NO_ANSWER, TICK, Process
from simulation.store import CONFLICT
from tenure.election.core.record import ABSENT, Record, timestamp

UNKNOWN = "leaderelection.k8s.io/unknown"


class Failed(Exception):
    """A request failed or lost a race."""


class GoPeer(Process):
    """A candidate that behaves as client-go's elector does."""

    is_go = True

    def __init__(self, cluster, name, kind, timings, rate=1.0, *, own_lease=False, blanks=False):
        """Through 1.26 a standby waits its `own_lease`. 1.34 `blanks` whatever record it finds."""
        super().__init__(cluster, name, kind, timings, rate)
        self._own_lease, self._blanks = own_lease, blanks
        self._observed, self._observed_at = None, -inf
        self._give_up_at = inf
        self._turn = 0
        self.note(f"has {own_lease=}, {blanks=}")
        self._life = self._campaign()
        self._resume(self._turn)

    def terminate(self):
        self._life = self._leave()
        self._resume(self._turn)

    def crash(self):
        self.cluster.referee.stopped(self)
        self.exit("crashes")

    def _resume(self, turn, result=None):
        if turn != self._turn:
            return
        self._turn += 1
        resume = partial(self._resume, self._turn)
        try:
            failed = result is NO_ANSWER or result is CONFLICT
            step = self._life.throw(Failed()) if failed else self._life.send(result)
        except StopIteration:
            self.exit("exits")
            return
        if callable(step):
            self.request(step, max(self._give_up_at - self.clock(), TICK), resume)
        else:
            self.later(max(step, 0) / self.rate, resume)

    def _campaign(self):
        timings = self.timings
        while not (yield from self._try(inf)):
            yield timings.retry * self.world.random.uniform(1, 2.2)
        self.cluster.referee.began(self)
        while (yield from self._renew(self.clock() + timings.renew)):
            yield timings.retry
        # It works on while its release hangs. With a slow last reply, and a second for a renewal
        # that changed no byte, that makes retry + 2 * renew since its record last changed.
        yield timings.renew / 2 - 1
        yield from self._leave()

    def _renew(self, limit):
        while self.clock() + TICK < limit:
            started = self.world.now
            if (yield from self._try(limit)):
                self.cluster.referee.renewed(started)
                return True
            yield min(self.timings.retry, limit - self.clock())
        return False

    def _try(self, limit):
        self._give_up_at = min(limit, self.clock() + self.timings.renew / 2)
        stamp = timestamp(self.wall())
        claim = partial(Record, self.name, self.timings.lease)
        try:
            found, holder = yield from self._get()
            if holder is None:
                yield from self._create(claim(stamp, stamp, 0))
                return True
            # Only a change in whole seconds restarts its timer.
            observed = [each.record.in_whole_seconds() for each in found]
            if observed != self._observed:
                self._observed, self._observed_at = observed, self.clock()
            old = found[0].record
            lease = self.timings.lease if self._own_lease else old.duration
            if holder == self.name:
                yield from self._update(found[0], claim(old.acquire_time, stamp, old.transitions))
            elif holder and self.clock() < self._observed_at + lease:
                return False
            else:
                yield from self._update(found[0], claim(stamp, stamp, old.transitions + 1))
        except Failed:
            return False
        return True

    def _get(self):
        """Return the objects and their holder. None means that the lock is created at once."""
        first = yield partial(self.store.get, self.objects[0])
        holder = first.record.holder if first.uid else None
        if holder is None or len(self.objects) == 1:
            return [first], holder
        second = yield partial(self.store.get, self.objects[1])
        if not second.uid:
            return [first], None if holder == self.name else holder
        return [first, second], holder if holder == second.record.holder else UNKNOWN

    def _create(self, record):
        *legacy, last = self.objects
        for name in legacy:
            yield partial(self._create_unless_there, name, record)
        yield self._swap(last, ABSENT, record)

    def _create_unless_there(self, name, record):
        self._swap(name, ABSENT, record)()

    def _update(self, base, record):
        yield self._swap(self.objects[0], base, record)
        for name in self.objects[1:]:
            # It reads the Lease afresh, and overwrites whatever that holds.
            yield self._swap(name, (yield partial(self.store.get, name)), record)

    def _swap(self, name, base, record):
        # Annotations that it does not know stay as they are.
        return partial(self.store.swap, self.name, name, base, record, base.mark, base.handover)

    def _leave(self):
        if self not in self.cluster.referee.at_work:
            return
        self.cluster.referee.stopped(self)
        self._give_up_at = self.clock() + self.timings.renew / 2
        stamp = timestamp(self.wall())
        try:
            found, holder = yield from self._get()
            if holder == self.name or (self._blanks and holder):
                count = found[0].record.transitions
                yield from self._update(found[0], Record("", 1, stamp, stamp, count))
        except Failed:
            return
