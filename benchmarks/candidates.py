"""Three processes of one peer on one Lease, followed through what they print."""

import asyncio
import contextlib
import os
import secrets
import time
from pathlib import Path
from typing import Self

import psutil

from benchmarks.peers import Peer
from tenure.errors import TenureError

CANDIDATES = 3
PATIENCE = 90


class Candidate:
    def __init__(self, peer: Peer, process: asyncio.subprocess.Process, terms: asyncio.Queue):
        self.process = process
        self._peer, self._terms = peer, terms
        self._campaigning = False
        self._last_line = "it printed nothing"
        self._reader = asyncio.create_task(self._read())

    async def _read(self) -> None:
        async for data in self.process.stdout:
            heard_at, line = time.time(), data.decode(errors="replace").strip()
            self._last_line = line
            if self._peer.campaigning in line:
                self._campaigning = True
            if self._peer.working in line:
                self._terms.put_nowait((self, heard_at))

    async def campaigning(self) -> None:
        limit = time.monotonic() + PATIENCE
        while not self._campaigning:
            if self._reader.done() or time.monotonic() > limit:
                raise TenureError(f"{self._peer.name} did not campaign: {self._last_line}")
            await asyncio.sleep(0.02)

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
    """One Lease and its candidates, which end with the `async with` block."""

    def __init__(self, peer: Peer, kubeconfig: Path) -> None:
        self.lock = f"bench-{secrets.token_hex(4)}"
        self.leader: Candidate | None = None
        self._peer, self._kubeconfig = peer, kubeconfig
        self._candidates: list[Candidate] = []
        self._terms: asyncio.Queue[tuple[Candidate, float]] = asyncio.Queue()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(candidate.close() for candidate in self._candidates))

    async def fill(self, count: int = CANDIDATES) -> None:
        """Start candidates until there are `count`, one of them at work."""
        while len(self._candidates) < count:
            process = await asyncio.create_subprocess_exec(
                *self._peer.command(self._kubeconfig, self.lock),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                # Nothing inherited may point a candidate at a proxy or at another cluster.
                env={"PATH": os.environ["PATH"]},
            )
            self._candidates.append(Candidate(self._peer, process, self._terms))
            await self._candidates[-1].campaigning()
        if self.leader is None:
            await self.next_term()

    def check_undisturbed(self) -> None:
        exited = any(candidate.process.returncode is not None for candidate in self._candidates)
        if exited or not self._terms.empty():
            raise TenureError(
                f"{self._peer.name} exited or changed leader unprovoked; use a quieter machine"
            )

    async def next_term(self) -> float:
        """Wait for a new leader, and return the time of day at which its work began."""
        try:
            self.leader, began_at = await asyncio.wait_for(self._terms.get(), PATIENCE)
        except TimeoutError:
            raise TenureError(f"no {self._peer.name} candidate led within {PATIENCE} s") from None
        return began_at

    async def remove(self, candidate: Candidate) -> None:
        await candidate.close()
        self._candidates.remove(candidate)
