"""Processes of one peer on one lock, followed through what they print."""

import asyncio
import base64
import contextlib
import json
import os
import secrets
import time
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from benchmarks.peers import Peer, Seat
from tenure.errors import TenureError
from tenure.sandbox import Sandbox

CANDIDATES = 3
PATIENCE = 90
# Reports of work that are further apart than this belong to different terms.
SILENCE = 1


@dataclass
class Span:
    """A stretch of work, in times of day."""

    first: float
    last: float


class Candidate:
    def __init__(self, peer: Peer, process: asyncio.subprocess.Process, terms: asyncio.Queue):
        self.process = process
        self._peer, self._terms = peer, terms
        self.lines: list[str] = []
        self._spans: list[Span] = []
        self._campaigning = False
        self._ended_at: float | None = None
        self._reader = asyncio.create_task(self._read())

    @property
    def _last_line(self) -> str:
        return self.lines[-1] if self.lines else "it printed nothing"

    async def _read(self) -> None:
        async for data in self.process.stdout:
            heard_at, line = time.time(), data.decode(errors="replace").strip()
            self.lines.append(line)
            if self._peer.campaigning in line:
                self._campaigning = True
            if self._peer.working not in line:
                continue
            if self._spans and heard_at - self._spans[-1].last < SILENCE:
                self._spans[-1].last = heard_at
            else:
                self._spans.append(Span(heard_at, heard_at))
                self._terms.put_nowait((self, heard_at))
        self._ended_at = time.time()

    async def campaigning(self) -> None:
        limit = time.monotonic() + PATIENCE
        while not self._campaigning:
            if self._reader.done() or time.monotonic() > limit:
                raise TenureError(f"{self._peer.name} did not campaign: {self._last_line}")
            await asyncio.sleep(0.02)

    def spans(self) -> list[Span]:
        """When it has worked so far."""
        if self._peer.sealed:
            return [Span(span.first, self._ended_at or time.time()) for span in self._spans]
        return self._spans

    def family(self) -> list[psutil.Process]:
        """The elector, then its descendants, parents first."""
        elector = psutil.Process(self.process.pid)
        return [elector, *elector.children(recursive=True)]

    async def close(self) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                kill(self.family())
        await self.process.wait()
        await self._reader


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


class Contest:
    """One lock and its candidates, which end with the `async with` block."""

    def __init__(self, peer: Peer, kubeconfig: Path) -> None:
        self.peer = peer
        self.lock = f"bench-{secrets.token_hex(4)}"
        self.leader: Candidate | None = None
        self.candidates: list[Candidate] = []
        self._kubeconfig = kubeconfig
        self._started = 0
        self._terms: asyncio.Queue[tuple[Candidate, float]] = asyncio.Queue()

    async def __aenter__(self) -> Self:
        await self.peer.lock.prepare(self._kubeconfig, self.lock)
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(candidate.close() for candidate in self.candidates))

    async def add(self, kubeconfig: Path | None = None, block: Path | None = None) -> None:
        """Start a candidate, and wait until it campaigns."""
        seat = Seat(kubeconfig or self._kubeconfig, self.lock, self._started, block)
        self._started += 1
        process = await asyncio.create_subprocess_exec(
            *self.peer.command(seat),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            # Nothing inherited may point a candidate at a proxy or at another cluster.
            env={"PATH": os.environ["PATH"], **seat.environment()},
        )
        self.candidates.append(Candidate(self.peer, process, self._terms))
        await self.candidates[-1].campaigning()

    async def fill(self, count: int = CANDIDATES) -> None:
        """Start candidates until there are `count`, one of them at work."""
        while len(self.candidates) < count:
            await self.add()
            if self.leader is None:
                await self.next_term()

    def check_undisturbed(self) -> None:
        for candidate in self.candidates:
            if candidate.process.returncode is not None:
                raise TenureError(f"{self.peer.name} exited unprovoked: {candidate._last_line}")
        if not self._terms.empty():
            raise TenureError(f"{self.peer.name} changed leader unprovoked; use a quieter machine")

    async def next_term(self) -> float:
        """Wait for a new leader, and return the time of day at which its work began."""
        old = self.leader
        try:
            async with asyncio.timeout(PATIENCE):
                # A leader that is shutting down may pause and then work again.
                while self.leader is old:
                    self.leader, began_at = await self._terms.get()
        except TimeoutError:
            raise TenureError(f"no {self.peer.name} candidate led within {PATIENCE} s") from None
        return began_at

    async def remove(self, candidate: Candidate) -> None:
        await candidate.close()
        self.candidates.remove(candidate)
        waiting = [self._terms.get_nowait() for _ in range(self._terms.qsize())]
        for term in waiting:
            if term[0] is not candidate:
                self._terms.put_nowait(term)


async def few_at_once(starts: Iterable[Awaitable[None]]) -> None:
    """Keep the cores busy with starting candidates, without starving those that run."""
    waiting = iter(starts)

    async def take_turns() -> None:
        for start in waiting:
            await start

    await asyncio.gather(*(take_turns() for _ in range(len(os.sched_getaffinity(0)) + 1)))


def kubeconfig_for(sandbox: Sandbox, user: str, server: str | None = None) -> Path:
    """Write a kubeconfig for an administrator of this name."""
    certificate, key = sandbox.client_certificate(user, ["system:masters"])
    cluster = {"server": server or sandbox.servers[0]}
    cluster["certificate-authority"] = str(sandbox.ca_file)
    credentials = {
        "client-certificate-data": base64.b64encode(certificate).decode(),
        "client-key-data": base64.b64encode(key).decode(),
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": user,
        "clusters": [{"name": user, "cluster": cluster}],
        "users": [{"name": user, "user": credentials}],
        "contexts": [{"name": user, "context": {"cluster": user, "user": user}}],
    }
    path = sandbox.directory / f"{user}.kubeconfig"
    path.write_text(json.dumps(config))
    return path
