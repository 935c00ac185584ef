"""Which failed requests are sent again, how soon, and until when. The caller names the policy."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from math import inf
from typing import ClassVar, TypeVar

from tenure.backoff import Backoff
from tenure.kube.errors import ApiError, KubeError, Unreachable
from tenure.log import log

T = TypeVar("T")
# Why a request failed: an HTTP status, or one of the names below.
Cause = int | str
NO_ANSWER = "no answer"
# A 403 or 503 with neither a Status nor a Retry-After. It often means a wrong address.
PROXY_403, PROXY_503 = "a proxy's 403", "a proxy's 503"
# A 409 that refuses the write and says nothing of the object, as a busy quota's does.
QUOTA = "a quota's 409"

BACKOFF = Backoff(0.1, 2)
LONGEST_PAUSE, DOUBT_PAUSE, NOTICEABLE_WAIT = 60.0, 0.5, 5.0
# Shorter than any pause, so it allows one more try.
ONCE = 0.01
# A restarted API server refuses everybody until it has loaded its RBAC rules. So a 403 that has
# outlasted its policy is still doubted, up to this long, while the server is not ready.
LONGEST_START = 20.0
# After one 403 has lasted, others are believed for this long, or each would cost as much.
BELIEF = 30.0


@dataclass(frozen=True, eq=False)
class Retry:
    """A policy: for how many seconds each cause of failure may last, under one deadline.

    No try starts more than `deadline` seconds after the first failure, whatever the causes.
    """

    deadline: float
    outlasts: Mapping[Cause, float]

    NEVER: ClassVar["Retry"]
    # What a read gets unless its caller names another.
    READING: ClassVar["Retry"]
    # For a replica's first requests, each of which is safe to repeat.
    STARTING: ClassVar["Retry"]
    # For a write that must not be repeated unless the server has refused it.
    REFUSALS: ClassVar["Retry"]
    # For a long job whose requests are safe to repeat. A minute lets an API server restart.
    OUTAGES: ClassVar["Retry"]

    def also(self, outlasts: Mapping[Cause, float]) -> "Retry":
        """Return a policy that outlasts these causes too, under the same deadline."""
        return Retry(self.deadline, {**self.outlasts, **outlasts})

    async def run(self, send: Callable[[], Awaitable[T]]) -> T:
        """Repeat `send` under this policy. Its own requests should not repeat themselves."""
        return await Retrier().run(self, send)


Retry.NEVER = Retry(0, {})
# Behind a load balancer, /readyz may be another server's answer, so a 403 always gets a second.
Retry.READING = Retry(120, {403: 1, 429: inf})
Retry.STARTING = Retry(60, {403: 5, 429: inf, 503: inf, PROXY_503: 5})
Retry.REFUSALS = Retry(300, {403: 10, PROXY_403: 10, 429: inf, QUOTA: 20})
# After a 401, the second try has a renewed credential.
Retry.OUTAGES = Retry.REFUSALS.also(
    {401: ONCE, NO_ANSWER: 60, 502: 60, 503: 60, PROXY_503: 60, 504: 60}
)


def cause_of(error: KubeError) -> Cause:
    if not isinstance(error, ApiError):
        return NO_ANSWER if isinstance(error, Unreachable) else "not sent"
    if error.status == 409 and not error.is_conflict():
        return QUOTA
    if error.body or error.retry_after:
        return error.status
    return {403: PROXY_403, 503: PROXY_503}.get(error.status, error.status)


class Failures:
    """The failures of one request so far, and what a policy makes of them. It has no clock."""

    def __init__(self, retry: Retry) -> None:
        self._retry = retry
        self.first_at = inf
        # The cause of the latest failures in a row, when the first of them came, and their number.
        self.cause: Cause = ""
        self.since, self._count = inf, 0

    def pause_after(self, error: KubeError, now: float) -> float | None:
        """Return how long to wait before the next try, or None if `error` stands."""
        self.first_at = min(self.first_at, now)
        if (cause := cause_of(error)) != self.cause:
            self.cause, self.since, self._count = cause, now, 0
        self._count += 1
        pause = BACKOFF.after(self._count)
        if cause in (403, PROXY_403):
            pause = min(pause, DOUBT_PAUSE)
        if isinstance(error, ApiError) and error.retry_after:
            pause = max(pause, min(error.retry_after, LONGEST_PAUSE))
        passing = now < self.since + self._retry.outlasts.get(cause, 0)
        return pause if passing and self.in_time(now + pause) else None

    def in_time(self, at: float) -> bool:
        """Whether a try may start at `at`."""
        return at <= self.first_at + self._retry.deadline


class Retrier:
    """Repeats the requests to one cluster, and remembers a 403 that has lasted."""

    def __init__(
        self,
        is_ready: Callable[[], Awaitable[bool]] | None = None,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._is_ready, self._sleep = is_ready, sleep
        self._believed_until: dict[Retry, float] = {}

    async def run(self, retry: Retry, send: Callable[[], Awaitable[T]]) -> T:
        """Call `send` until it succeeds, or raise the failure that `retry` lets stand."""
        failures, clock = Failures(retry), asyncio.get_running_loop().time
        starting, warned = True, False
        while True:
            try:
                return await send()
            except KubeError as error:
                now = clock()
                pause, cause = failures.pause_after(error, now), failures.cause
                if cause in (403, PROXY_403) and cause in retry.outlasts:
                    if now < self._believed_until.get(retry, -inf):
                        raise
                    starting = starting and now < failures.since + LONGEST_START
                    if pause is None and starting and self._is_ready:
                        # If it is ready, this refusal may be from just before: try once more.
                        starting = not await self._is_ready()
                        pause = DOUBT_PAUSE if starting else 0
                    if pause is None:
                        self._believed_until[retry] = now + BELIEF
                if pause is None or not failures.in_time(clock() + pause):
                    raise
                if cause == 429 and not warned and now + pause >= failures.since + NOTICEABLE_WAIT:
                    log.warning("the API server is too busy for a request, which waits: %s", error)
                    warned = True
            await self._sleep(pause)
