"""A term in this process, against a scripted candidate."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.waiting import eventually

import tenure
from tenure.election import clock
from tenure.election.campaign.solo import Solo
from tenure.election.core.timings import Timings
from tenure.election.settings import Settings
from tenure.inprocess.background import background
from tenure.inprocess.guard import TermGuard
from tenure.inprocess.library import Leadership
from tenure.inprocess.term import AsyncTerm, TermState
from tenure.inprocess.threads import Threads

SETTINGS = Settings("ns", "job", Timings(600, 400, 100))


class Scripted(Solo):
    """Grants a term at once, and ends it when it is abandoned, as the elector does."""

    released = False

    async def run(self):
        self._work.begin(1, clock.now() + 400)
        await self._done.wait()
        await asyncio.sleep(0.01)
        self.released = True

    def abandon(self, reason):
        self._work.end(reason)


@pytest.fixture
def candidates(monkeypatch):
    made = []

    async def new_candidate(guard, stack):
        made.append(Scripted(guard.settings, guard))
        return made[-1]

    monkeypatch.setattr(TermGuard, "_new_candidate", new_candidate)
    return made


@pytest.fixture
def gate():
    yield (gate := threading.Event())
    gate.set()


def lead():
    return Leadership(None, SETTINGS, "me", 60, exit_on_overrun=False)


def elect(call, *args):
    background().loop.call_soon_threadsafe(call, *args)


async def test_an_expiry_that_the_work_saw_first_ends_the_term_despite_a_late_renewal(candidates):
    guard, news = TermGuard(None, SETTINGS, exit_on_overrun=False), asyncio.Event()
    guard.attach(asyncio.get_running_loop(), news.set, 60, drains=True)
    guard.start()
    await asyncio.wrap_future(guard.won)
    guard.term_state.deadline = clock.now()
    assert guard.term_state.remaining() == 0
    elect(guard.extend, clock.now() + 400)
    await asyncio.wait_for(news.wait(), 30)
    assert guard.lost
    assert guard.term_state.remaining() == 0
    await asyncio.wrap_future(guard.finish())


async def test_a_handover_and_then_a_loss_raise_leadership_lost(candidates):
    with pytest.raises(tenure.LeadershipLost, match="handed over"):
        async with lead():
            guard = candidates[0]._work
            try:
                elect(guard.drain, "b")
                await asyncio.Future()
            finally:
                elect(guard.end, "the lock was deleted")
                await asyncio.Future()
    assert asyncio.current_task().cancelling() == 0


async def test_repeated_cancellation_does_not_skip_the_release(candidates):
    inside = asyncio.Event()

    async def work():
        async with lead():
            inside.set()
            await asyncio.Future()

    task = asyncio.create_task(work())
    await inside.wait()
    while task.cancel():
        await asyncio.sleep(0)
    assert task.cancelled()
    assert candidates[0].released


async def test_the_release_waits_for_a_thread_of_a_spawned_task(candidates, gate):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(thread_name_prefix="own"))
    names, terms = [], []

    def block():
        names.append(threading.current_thread().name)
        gate.wait()

    async def work():
        async with lead() as term:
            terms.append(term)
            await asyncio.create_task(asyncio.to_thread(block))

    task = asyncio.create_task(work())
    await eventually(lambda: names)
    task.cancel()
    await eventually(lambda: terms[0].remaining == 0)
    assert not (await asyncio.wait([task], timeout=0.02))[0]
    assert not candidates[0].released
    gate.set()
    await asyncio.wait([task])
    assert candidates[0].released
    assert names[0].startswith("own")


async def test_look_ups_bystanders_and_calls_that_never_started_are_not_counted(gate, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: gate.wait())
    loop, threads, ran = asyncio.get_running_loop(), Threads(), []
    loop.set_default_executor(ThreadPoolExecutor(1))
    others = [asyncio.create_task(asyncio.to_thread(gate.wait))]
    threads.enter()
    others.append(asyncio.create_task(loop.getaddrinfo("localhost", 1)))
    await asyncio.sleep(0)
    assert len(threads) == 0
    queued = loop.run_in_executor(None, ran.append, 1)
    assert len(threads) == 1
    queued.cancel()
    await asyncio.wrap_future(threads.ended())
    threads.leave()
    gate.set()
    await asyncio.gather(*others, asyncio.to_thread(int))
    assert ran == []


async def test_sleep_raises_when_the_work_is_cancelled_under_a_renewed_lock():
    term_state, over = TermState("ns/job"), asyncio.Event()
    term_state.deadline = clock.now() + 400
    asyncio.get_running_loop().call_soon(over.set)
    with pytest.raises(tenure.LeadershipLost, match="stepping down"):
        await AsyncTerm(term_state, 1, "me", over).sleep(600)
