"""Our own slowness is not held against an API server, and does not starve an election."""

import asyncio
import sys
import threading
import time

import pytest

from tenure.concurrency import fair_timeout
from tenure.inprocess.switching import SHORTEST, Switching, next_share
from tenure.kube.config import Config
from tenure.kube.connection.hangs import PROMPT_LIMIT, Exchange, Hangs
from tenure.kube.connection.servers import Servers


async def block(seconds):
    time.sleep(seconds)
    await asyncio.sleep(0)


async def test_a_fair_timeout_outlasts_blocked_turns_and_still_ends_a_real_wait():
    async with fair_timeout(0.02):
        for _ in range(10):
            await block(0.01)
    began = time.monotonic()
    with pytest.raises(TimeoutError):
        async with fair_timeout(0.05):
            await asyncio.Event().wait()
    assert time.monotonic() - began >= 0.05


async def test_a_request_hangs_only_for_the_time_in_which_its_answer_could_be_read():
    probed = asyncio.Event()

    async def probe(server, path):
        probed.set()
        return False

    servers = Servers(Config(server="https://unused.invalid"))
    hangs = Hangs(servers, probe, lambda: None)
    hangs.sent(Exchange(servers.current, "/lock", True, True, False, asyncio.timeout(None)))
    await block(PROMPT_LIMIT + 0.1)
    await asyncio.sleep(0.02)
    assert not probed.is_set()
    await asyncio.wait_for(probed.wait(), 30)
    await hangs.close()


@pytest.mark.parametrize(
    ("share", "lateness", "wanted"),
    [(1, 0.001, 1), (1, 0.006, 1), (1, 0.04, 0.2), (0.02, 1, SHORTEST / 0.005), (0.2, 0, 0.25)],
)
def test_the_switch_interval_follows_how_late_the_election_is(share, lateness, wanted):
    assert next_share(share, lateness, 0.005) == pytest.approx(wanted)


async def test_computing_threads_shorten_the_switch_interval_until_the_election_ends():
    usual, switching, done = sys.getswitchinterval(), Switching(), threading.Event()

    def compute():
        while not done.is_set():
            sum(range(100))

    try:
        for _ in range(4):
            threading.Thread(target=compute).start()
        async with asyncio.timeout(30):
            while sys.getswitchinterval() == usual:
                await asyncio.sleep(0.01)
        assert sys.getswitchinterval() < usual
    finally:
        done.set()
        switching.close()
    assert sys.getswitchinterval() == pytest.approx(usual, abs=2e-6)
