"""What every candidate has: a clock of its own, a network that fails, and a life that ends."""

from collections import deque
from math import inf

from simulation.store import OBJECTS
from tenure.election.core.record import ABSENT

NO_ANSWER = "no answer"
EPOCH = 1_700_000_000
# Timers fire late, never early, whatever the rounding between two clocks.
TICK = 1e-6


class Process:
    """A candidate's process, with its own clock and its own faulty network."""

    def __init__(self, cluster, name, kind, timings, rate):
        self.cluster, self.world, self.store = cluster, cluster.world, cluster.store
        self.name, self.timings, self.rate = name, timings, rate
        self.objects = OBJECTS[kind]
        self.alive = True
        self.on_exit = lambda: None
        # Its liaison, and the last deadline of its deputies that its watchdog was given.
        self.aide, self.limit = None, inf
        self.paused_until = self.rough_until = self.refused_until = -inf
        self.mute_until = self.deaf_until = -inf
        self._offset = self.world.random.uniform(0, 1e5)
        self._wall_offset = EPOCH + self.world.random.uniform(-3600, 3600)
        self.note("starts on", kind, "with", timings, "and a clock rate of", rate)

    def note(self, *words):
        self.world.note(self.name, *words)

    def clock(self):
        return self._offset + self.world.now * self.rate

    def wall(self):
        return self._wall_offset + self.world.now * self.rate

    def when(self, reading):
        """The true time at which this process's clock shows `reading`."""
        return (reading - self._offset) / self.rate

    def later(self, delay, action, *args):
        self.world.at(self.world.now + delay, self._wake, action, args)

    def _wake(self, action, args):
        if not self.alive:
            return
        if self.world.now < self.paused_until:
            # What piled up during a pause is handled in any order.
            resume_at = self.paused_until + self.world.random.random() / 1000
            self.world.at(resume_at, self._wake, action, args)
        else:
            action(*args)

    def exit(self, how):
        if self.alive:
            self.alive = False
            self.note(how)
            if self.aide:
                self.aide.exit(farewell=True)
            self.on_exit()

    def vanish(self):
        """Die with every process at once, as on a lost node."""
        if self.aide:
            self.aide.exit(farewell=False)
        self.crash()

    def set_limit(self, deadline):
        self.limit = deadline
        for work in self.works:
            work.watchdog()

    def travel(self, cut_until):
        """How long a message takes one way. A partition loses it, or holds it until it heals."""
        world, draw = self.world, self.world.random.random
        latency = 0.001 + 0.01 * draw()
        if world.now < cut_until:
            return inf if draw() < 0.5 else cut_until - world.now + latency
        if world.now >= self.rough_until or (luck := draw()) < 0.4:
            return latency
        if luck < 0.55:
            return inf
        longest = self.timings.renew / 2 if luck < 0.85 else 2 * self.timings.lease
        return latency + world.before_calm(longest * draw())

    def request(self, operation, timeout, done):
        """Run `operation` at the server. It can land after the timeout, and after our death."""
        world = self.world
        if world.now < self.refused_until:
            self.later(0.001, done, NO_ANSWER)
            return
        give_up_at = world.now + timeout / self.rate
        lands_at = world.now + self.travel(self.mute_until)
        if self._duplicates():
            world.after(self.travel(self.mute_until), operation)
        if lands_at < give_up_at:
            world.at(lands_at, self._serve, operation, give_up_at, done)
        else:
            world.at(lands_at, operation)
            self.later(give_up_at - world.now, done, NO_ANSWER)

    def _serve(self, operation, give_up_at, done):
        result, delay = operation(), self.travel(self.deaf_until)
        if self.world.now + delay >= give_up_at:
            self.later(give_up_at - self.world.now, done, NO_ANSWER)
            return
        self.later(delay, done, result)
        if self._duplicates():
            self.later(delay + self.travel(self.deaf_until), done, result)

    def _duplicates(self):
        return self.world.now < self.rough_until and self.world.chance(0.15)


class Watch:
    """Changes arrive in order. Once one is lost, the watch stays open and silent for ever."""

    def __init__(self, process, name, deliver, *, behind):
        self._process, self._deliver = process, deliver
        self._watches = process.store.watches[name]
        self._queue = deque()
        self._last_at = -inf
        # Until then, each change arrives `lag` late.
        self.lag, self.lags_until = 0, -inf
        self._watches.append(self)
        # A watch starts from a server's cache, which can be several changes behind.
        old = ABSENT
        for new in process.store.history[name][-1 - behind :]:
            if old.uid or new.uid:
                self.send(old, new)
            old = new

    def send(self, old, new):
        process = self._process
        now = process.world.now
        lag = self.lag * (now < self.lags_until)
        self._last_at = max(self._last_at, now + lag + process.travel(process.deaf_until))
        self._queue.append((old, new))
        process.later(self._last_at - now, self._arrive)

    def _arrive(self):
        if self._queue:
            self._deliver(*self._queue.popleft())

    def stall(self):
        self._last_at = inf

    def close(self):
        self._queue.clear()
        self._watches.remove(self)
