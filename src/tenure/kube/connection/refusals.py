"""Reading the API server's refusals and warnings, and deciding which refusals to wait out."""

import re
import time
from collections.abc import Awaitable, Callable
from math import inf

import aiohttp
import msgspec

from tenure.kube.errors import ApiError
from tenure.kube.resources import Object
from tenure.log import log

# How long a 403 is doubted although /readyz passes: behind a load balancer, another server may
# have passed it. And how long after one 403 the next is doubted afresh.
SHORT_DOUBT, DOUBT_AGAIN_AFTER = 1.0, 30.0
LONG_DOUBT = 20.0
# The longest that one read waits, in all, for a server that asks it to come back later.
LONGEST_WAIT = 120.0
NOTICEABLE_WAIT = 5.0
WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')
REMEMBERED, LONGEST_WARNING = 1000, 1000

_warned: dict[str, None] = {}


def api_error(response: aiohttp.ClientResponse, content: bytes) -> ApiError:
    try:
        body = msgspec.json.decode(content, type=Object)
    except (ValueError, msgspec.DecodeError, RecursionError):
        body = {}
    delay = response.headers.get("Retry-After", "")
    return ApiError(
        response.status,
        body if body.get("kind") == "Status" else {},
        float(delay) if delay.isdecimal() else None,
    )


def log_warnings(response: aiohttp.ClientResponse, *, deprecations: bool) -> None:
    """Log each `Warning` header that this process has not logged yet."""
    for header in response.headers.getall("Warning", ()):
        for quoted in WARNING.findall(header):
            text = re.sub(r"\\(.)", r"\1", quoted)[:LONGEST_WARNING]
            if text not in _warned and (deprecations or " is deprecated" not in text):
                if len(_warned) >= REMEMBERED:
                    _warned.pop(next(iter(_warned)), None)
                _warned[text] = None
                log.warning("the API server warns: %s", text)


class ReadRetries:
    """Decides whether one client's refused read is worth repeating, and after how long.

    A restarted API server serves before it has loaded its RBAC rules, and refuses everybody. So
    a 403 is believed only once it has lasted a moment and the server says that it is ready.
    """

    def __init__(self, is_ready: Callable[[], Awaitable[bool]]) -> None:
        self._is_ready = is_ready
        self._doubted_at = self._forbidden_at = -inf

    async def wait_after(self, error: ApiError, waited: float) -> float | None:
        """Return the pause before the next try, or None if `error` stands."""
        pause = min(0.1 + waited / 2, 2.0)
        if error.status == 429:
            pause = max(pause, error.retry_after or 0)
            if waited + pause > LONGEST_WAIT:
                return None
            if waited < NOTICEABLE_WAIT <= waited + pause:
                log.warning("the API server is too busy for a read, which waits: %s", error)
            return pause
        if error.status != 403 or not error.body:
            return None
        now = time.monotonic()
        if now > self._forbidden_at + DOUBT_AGAIN_AFTER:
            self._doubted_at = now
        self._forbidden_at = now
        doubted_for = now - self._doubted_at
        if doubted_for < SHORT_DOUBT:
            return pause
        if doubted_for < LONG_DOUBT and not await self._is_ready():
            return pause
        # This refusal may have been given just before the server became ready.
        if waited and doubted_for < LONG_DOUBT:
            self._doubted_at = -inf
            return 0.0
        return None
