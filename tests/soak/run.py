"""The schedule of faults, and what must hold at its end."""

import time
from collections import Counter

from support.waiting import until

from soak.faults import HABITS, ON_A_MEMBER, ON_THE_LOCK
from soak.members import LEASE

WEIGHTS = ON_A_MEMBER | ON_THE_LOCK


class Run:
    def __init__(self, fleet, members, random):
        self.counts = Counter()
        self._fleet, self._members, self._random = fleet, members, random
        self._began = time.monotonic()
        # From a target to its fault's end. One fault a member keeps within the stated assumptions.
        self._open = {}
        self._terms = 0

    def go(self, seconds):
        for member in self._members:
            member.start(self._random.choice(HABITS))
        self._fleet.stint(1)
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self._strike()
            self._pass_time(self._random.uniform(0.2, 4))
        while self._open:
            self._pass_time(0.1)
        self._say("no more faults")
        self._await_steady_leader(time.monotonic())

    def _strike(self):
        (fault,) = self._random.choices(list(WEIGHTS), list(WEIGHTS.values()))
        target, name = self._fleet, "the lock"
        if fault in ON_A_MEMBER:
            last = self._fleet.stints()[-1].name
            odds = [6 if member.name == last else 1 for member in self._members]
            (target,) = self._random.choices(self._members, odds)
            name = target.name
        # On both sides of the renew deadline and of the lease.
        duration = self._random.uniform(0.1, 1.6 * LEASE)
        key = target if fault in ON_A_MEMBER else fault
        if key not in self._open:
            steps = fault(target, self._random)
            self._say(f"{fault.__name__} of {name}: {next(steps)}")
            self._open[key] = time.monotonic() + duration, steps, f"{fault.__name__} of {name}"
            self.counts[fault.__name__] += 1

    def _pass_time(self, seconds):
        limit = time.monotonic() + seconds
        while time.monotonic() < limit:
            time.sleep(0.2)
            for key, (over_at, steps, what) in list(self._open.items()):
                if time.monotonic() > over_at:
                    next(steps, None)
                    del self._open[key]
                    self._say(f"{what} is over")
            self._check()

    def _check(self):
        stints = self._fleet.stints()
        for stint in stints[self._terms :]:
            self._say(f"=> {stint.holder} works with token {stint.token}", stint.first)
        self._terms = len(stints)
        self._fleet.assert_one_at_a_time()
        for member in self._members:
            assert member in self._open or member.replica.alive, f"{member.name} exited unprovoked"
        for replica in self._fleet.replicas:
            assert "Traceback" not in replica.log, replica.log

    def _await_steady_leader(self, calm_at):
        """A term that was already lost cannot work on for a whole lease."""

        def steady():
            self._pass_time(0.1)
            last = self._fleet.stints()[-1]
            return last.last > max(calm_at, last.first) + LEASE

        try:
            until(steady, timeout=8 * LEASE)
        except AssertionError as error:
            raise AssertionError(f"while waiting for a steady leader: {error}") from None

    def _say(self, text, at=None):
        print(f"{(at or time.monotonic()) - self._began:7.2f}  {text}", flush=True)
