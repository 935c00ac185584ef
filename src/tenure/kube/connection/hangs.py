"""Noticing requests that hang, and finding out whether their server is to blame.

A master that loses power closes no connection, and a proxy or a frozen process still acknowledges
packets. So the only evidence is a request that hangs while a later one is answered.

A request for a lock object is normally answered at once. When one hangs, the same object is read
over new connections, and whichever server answers takes over. Any other request may be slow for
reasons of its own, such as a webhook, so its server is given up only if that server fails /readyz
while another passes.
"""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from math import inf

from tenure.kube.connection.servers import Servers

READY = "/readyz"
TICK = 0.1
# How long a request for a lock, and any other request, may wait before it counts as hanging.
PROMPT_LIMIT, USUAL_LIMIT = 0.5, 2.0
# How long a request on a silent server is given, in case the alarm was false.
LAST_CHANCE = 0.5
# For a while after a false alarm, a write is given a webhook's default timeout instead. Otherwise
# a cluster whose renewals are often slow could keep a slow write from ever being answered.
WARY_FOR, WARY_LAST_CHANCE = 60.0, 10.0
# The least time between reopenings of watches on weak evidence.
CALM = 10.0

# Reads a path from a server, and returns whether the server works.
Probe = Callable[[str, str], Awaitable[bool]]


@dataclass(eq=False)
class Exchange:
    """One request on its way to one server."""

    server: str
    path: str
    reading: bool
    prompt: bool
    watch: bool
    # Brought forward in order to stop waiting for the answer.
    limit: asyncio.Timeout
    sent_at: float = field(default_factory=time.monotonic)
    # How much of its wait our own event loop was too busy to take in an answer.
    excused: float = 0.0
    examined: bool = False
    # Whether its server was declared silent because of this request.
    alarmed: bool = False


class Hangs:
    """One client's unanswered requests, with at most one examination of them at a time."""

    def __init__(self, servers: Servers, probe: Probe, retire: Callable[[], None]) -> None:
        self._servers = servers
        self._probe = probe
        self._retire = retire
        self._waiting: set[Exchange] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._examination: asyncio.Task[None] | None = None
        self._examined: Exchange | None = None
        # Recent latency of requests for locks. Without it, a slow etcd would raise alarm on alarm.
        self._slowest = 0.0
        self._calm_until = self._silent_backend_at = -inf

    def sent(self, exchange: Exchange) -> None:
        self._waiting.add(exchange)
        self._timer = self._timer or asyncio.get_running_loop().call_later(TICK, self._tick)

    def ended(self, exchange: Exchange, *, answered: bool) -> None:
        self._waiting.discard(exchange)
        if answered and exchange.prompt:
            self._slowest = max(time.monotonic() - exchange.sent_at, self._slowest / 2)
        if answered and exchange.alarmed:
            self._servers.false_alarm_at = time.monotonic()
        if answered and exchange is self._examined and self._examination:
            self._examination.cancel()

    def give_up_on(self, server: str | None) -> None:
        """Stop waiting for a silent server. A write to a lock waits on: it may renew the term."""
        now = asyncio.get_running_loop().time()
        wary = time.monotonic() < self._servers.false_alarm_at + WARY_FOR
        for exchange in self._waiting:
            if exchange.server == server:
                exchange.examined = True
                if (exchange.reading or not exchange.prompt) and exchange.limit.when() is None:
                    patient = wary and not exchange.reading
                    exchange.limit.reschedule(now + (WARY_LAST_CHANCE if patient else LAST_CHANCE))

    def doubt(self, server: str) -> None:
        """Reopen the watches on `server`, on evidence that may well repeat without a fault."""
        if time.monotonic() >= self._calm_until:
            self._calm_until = time.monotonic() + CALM
            self._servers.reopen_watches(server)
            # A watch that hangs while it opens may have been given a dead backend's connection.
            at = asyncio.get_running_loop().time() + LAST_CHANCE
            for each in self._waiting:
                hung = each.watch and each.examined and each.server == server
                if hung and each.limit.when() is None:
                    each.limit.reschedule(at)

    def met_silent_backend(self, server: str) -> None:
        """One of the servers behind the address `server` is silent, and any connection may be its.

        No later connection can be, so only the first of a run of such findings ends a request.
        """
        now, loop_now = time.monotonic(), asyncio.get_running_loop().time()
        self.doubt(server)
        if now > self._silent_backend_at + WARY_FOR:
            self._retire()
            for each in self._waiting:
                if each.server == server and not each.prompt and each.limit.when() is None:
                    patience = max(each.sent_at + each.excused + USUAL_LIMIT - now, LAST_CHANCE)
                    each.limit.reschedule(loop_now + patience)
        self._silent_backend_at = now

    def refused(self, server: str, status: int) -> None:
        """Look for a ready server when `server` is too busy, is starting, or has lost etcd."""
        if (others := self._servers.after(server)) and self._idle:
            order = others if status == 429 else [server, *others]
            self._examined = None
            self._examination = asyncio.create_task(self._replace(server, order, status))

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._examination:
            self._examination.cancel()
            await asyncio.wait([self._examination])

    @property
    def _idle(self) -> bool:
        return not self._examination or self._examination.done()

    def _tick(self) -> None:
        loop, now = asyncio.get_running_loop(), time.monotonic()
        if self._timer and (late := loop.time() - self._timer.when()) > TICK / 2:
            # A blocked turn counts a little, so that a hang shows even if every turn is blocked.
            for each in self._waiting:
                each.excused += max(min(late + TICK, now - each.sent_at) - TICK / 4, 0)
        self._timer = loop.call_later(TICK, self._tick) if self._waiting else None
        prompt_limit = max(PROMPT_LIMIT, 3 * self._slowest)
        hanging = [
            each
            for each in self._waiting
            if not each.examined
            and now > each.sent_at + each.excused + (prompt_limit if each.prompt else USUAL_LIMIT)
        ]
        if not hanging:
            return
        chosen = max(hanging, key=lambda each: each.prompt)
        if not chosen.prompt and now < self._calm_until and len(self._servers.addresses) == 1:
            return
        if self._examination and not self._idle:
            # A term depends on a prompt request, so that does not queue behind another kind.
            if not chosen.prompt or (self._examined and self._examined.prompt):
                return
            self._examination.cancel()
        for each in hanging:
            each.examined = True
        self._examined = chosen
        if chosen.prompt:
            self._examination = loop.create_task(self._examine_prompt(chosen))
        else:
            self._examination = loop.create_task(self._examine(chosen.server))

    async def _examine_prompt(self, exchange: Exchange) -> None:
        server = exchange.server
        # Behind a load balancer, each new connection is another chance to reach a live server.
        order = itertools.cycle([*self._servers.after(server), server])
        self._retire()
        if winner := await self._race(itertools.islice(order, 6), exchange.path, 0.3):
            # When etcd comes back, both are answered within moments, and that is no alarm.
            await asyncio.sleep(TICK / 2)
            exchange.alarmed = True
            reason = "a request hung while a later one was answered"
            self._servers.leave(server, winner, reason, silent=True)

    async def _examine(self, server: str) -> None:
        winner = await self._race([server, *self._servers.after(server)], READY, 1.0)
        if winner and winner != server:
            self._servers.leave(server, winner, "a request hung, and so did /readyz", silent=True)
        else:
            self.doubt(server)

    async def _replace(self, server: str, order: list[str], status: int) -> None:
        if winner := await self._race(order, READY, 0.5):
            self._servers.leave(server, winner, f"it answered HTTP {status}")

    async def _race(self, servers: Iterable[str], path: str, stagger: float) -> str | None:
        """Probe `servers`, each a little after the last, and return the first that works."""
        winner: asyncio.Future[str] = asyncio.get_running_loop().create_future()

        async def probe(server: str, delay: float) -> None:
            await asyncio.sleep(delay)
            if await self._probe(server, path) and not winner.done():
                winner.set_result(server)

        probes = asyncio.gather(*(probe(each, n * stagger) for n, each in enumerate(servers)))
        try:
            await asyncio.wait([winner, probes], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
            return winner.result() if winner.done() else None
        finally:
            probes.cancel()
            await asyncio.gather(probes, return_exceptions=True)
