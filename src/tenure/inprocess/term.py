"""The term objects that `tenure.lead` gives to its body."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from math import inf

from tenure.election.clock import SYSTEM, Clock
from tenure.election.core.liaison import CERTAIN
from tenure.errors import LeadershipLost

EXPIRED = "it was not renewed in time"
# The last stands for this process. Every check of a term asks, and `os.getpid` is a system call.
_processes = [object()]
os.register_at_fork(after_in_child=lambda: _processes.append(object()))


class TermState:
    """Whether a term still holds. The election's thread writes it, and any thread reads it.

    A reader can find the deadline passed just before a renewal is confirmed. The reader's work then
    stops, so `on_expiry` must have the election end the term too, or it would renew for nobody.
    """

    def __init__(
        self,
        lock: str,
        on_expiry: Callable[["TermState"], None] = lambda _: None,
        clock: Clock = SYSTEM,
    ) -> None:
        self.now = clock.now
        self.deadline = -inf
        # With peers, gives the deadline that the deputies set, which can also move closer.
        self.limit: Callable[[], float] | None = None
        self.over = threading.Event()
        # Whether the body has been given a `LeadershipLost`.
        self.told = False
        self._lock = lock
        self._on_expiry = on_expiry
        self._reason = ""
        self._process = _processes[-1]

    @property
    def forked(self) -> bool:
        return self._process is not _processes[-1]

    def end(self, reason: str) -> None:
        self._reason = self._reason or reason
        self.over.set()

    def remaining(self) -> float:
        if self.forked or self._reason:
            return 0.0
        now = self.now()
        remaining = self.deadline - now
        if self.limit:
            remaining = min(remaining, self.limit() - now, CERTAIN)
        if remaining <= 0:
            # Record the expiry, so that a renewal confirmed a moment later cannot undo it.
            self.end(EXPIRED)
            self._on_expiry(self)
        return max(remaining, 0.0)

    def loss(self) -> LeadershipLost:
        self.told = True
        reason = "a forked process holds no term" if self.forked else self._reason
        return LeadershipLost(f"no longer leading {self._lock}: {reason or 'it is stepping down'}")


class BaseTerm:
    """What a term offers to synchronous and asynchronous code alike."""

    def __init__(self, term_state: TermState, token: int, identity: str) -> None:
        self.state = term_state
        self._token = token
        self._identity = identity

    @property
    def token(self) -> int:
        """A fencing token: higher than that of every earlier term of this lock."""
        return self._token

    @property
    def identity(self) -> str:
        """The holder that the lock names, `NAME_nonce`."""
        return self._identity

    @property
    def remaining(self) -> float:
        """Seconds for which the term holds even if no renewal succeeds; 0 once it is over."""
        return self.state.remaining()

    def check(self) -> None:
        """Raise `LeadershipLost` if the term is over."""
        if not self.remaining:
            raise self.state.loss()


class Term(BaseTerm):
    """One unbroken stretch of leadership, given by `with tenure.lead(...)`."""

    def sleep(self, seconds: float) -> None:
        """Sleep, but raise `LeadershipLost` as soon as the term is over."""
        until = self.state.now() + seconds
        while (remaining := self.remaining) and (wanted := until - self.state.now()) > 0:
            self.state.over.wait(min(wanted, remaining))
        self.check()


class AsyncTerm(BaseTerm):
    """One unbroken stretch of leadership, given by `async with tenure.lead(...)`."""

    def __init__(
        self, term_state: TermState, token: int, identity: str, over: asyncio.Event
    ) -> None:
        super().__init__(term_state, token, identity)
        self._over = over

    async def sleep(self, seconds: float) -> None:
        """Sleep, but raise `LeadershipLost` as soon as the work has to stop, in any task."""
        self.check()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._over.wait()
        # A manager cancels its work while the lock is still being renewed.
        if self._over.is_set() or not self.remaining:
            raise self.state.loss()
