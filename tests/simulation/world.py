"""Simulated time, chance and the transcript. A history depends on nothing but its seed."""

from heapq import heappop, heappush
from itertools import count
from math import inf
from random import Random
from random import seed as seed_global_random

# A history takes some thousands of steps. A history that takes this many is spinning.
MOST_STEPS = 200_000


class Violation(Exception):
    """A promise was broken. `check` names which."""

    def __init__(self, check, detail):
        super().__init__(f"{check}: {detail}")
        self.check = check


class World:
    """The queue of events in true time, and the source of chance."""

    def __init__(self, seed, *, recording=False):
        self.random = Random(seed)
        # The shipped code draws its jitter from the global generator.
        seed_global_random(seed)
        self.now = 0.0
        # From then on no fault begins, and no message is late.
        self.calm_at = inf
        self.finished = False
        self._violation = None
        self.recording = recording
        self.transcript = []
        self._events = []
        self._order = count()

    def at(self, when, action, *args):
        if when < inf:
            heappush(self._events, (when, next(self._order), action, args))

    def after(self, delay, action, *args):
        self.at(self.now + delay, action, *args)

    def run(self, until):
        events = self._events
        for _ in range(MOST_STEPS):
            if self._violation:
                raise self._violation
            if self.finished:
                return
            if not events or events[0][0] > until:
                self.now = until
                return
            self.now, _, action, args = heappop(events)
            action(*args)
        raise Violation("spin", f"{MOST_STEPS} steps by {self.now:.3f}")

    def fail(self, check, detail):
        """End the history after this step. An exception would be caught by the shipped driver."""
        self._violation = self._violation or Violation(check, detail)

    def raise_next(self, error):
        """Raise a task's error from `run`, where no event loop can swallow it."""

        def throw():
            raise error

        self.after(0, throw)

    def chance(self, probability):
        return self.random.random() < probability

    def before_calm(self, delay):
        """Shorten a delay so that it ends when the faults do."""
        return max(0, min(delay, self.calm_at - self.now))

    def note(self, who, *words):
        if self.recording:
            self.transcript.append(f"{self.now:9.3f}  {who:<9} {' '.join(map(_show, words))}")


def _show(word):
    if isinstance(word, float):
        return f"{word:.3f}"
    if not hasattr(word, "fingerprint"):
        return str(word)
    if not word.uid:
        return "[absent]"
    text = f"{word.uid} v{word.version} holder={word.record.holder or '-'}"
    if mark := word.mark:
        text += f" mark={mark.holder}/{mark.state}#{mark.serial}"
    if word.deputies:
        text += f" deputies={','.join(f'{each.holder}#{each.session}' for each in word.deputies)}"
    if word.copied_by:
        text += " copied"
    if request := word.handover:
        text += f" handover={request.to or 'any'}/{request.accepted_by or 'unanswered'}"
    return f"[{text}]"
