"""Which processes belong to a piece of work, and how they are stopped."""

import asyncio
import signal
import subprocess
from asyncio.subprocess import PIPE

import pytest

from tenure import LeadershipLost
from tenure.inprocess.threads import Threads


async def stop(*groups):
    for group in groups:
        group.stop(allowance=600)
    for group in groups:
        await asyncio.wrap_future(group.ended())


async def test_only_the_works_own_processes_are_stopped_and_they_may_clean_up():
    bystander = await asyncio.create_subprocess_exec("cat", stdin=PIPE)
    (term := Threads()).enter()
    sibling = await asyncio.create_subprocess_exec("sleep", "600")
    (job := Threads()).enter()
    script = "trap 'sleep 0.05; exit 7' TERM; echo $GIVEN; while :; do sleep 0.01; done"
    own = await asyncio.create_subprocess_shell(script, stdout=PIPE, env={"GIVEN": "kept"})
    assert await own.stdout.readline() == b"kept\n"
    await stop(job)
    assert (await own.wait(), sibling.returncode) == (7, None)
    assert await (await asyncio.create_subprocess_exec("true")).wait() == 0
    await stop(job, term)
    assert await sibling.wait() == -signal.SIGTERM
    bystander.stdin.close()
    assert await bystander.wait() == 0


async def test_a_threads_process_is_stopped_and_it_can_start_no_other():
    loop, running, statuses = asyncio.get_running_loop(), asyncio.Event(), []

    def work():
        with subprocess.Popen(["sleep", "600"]) as first:
            loop.call_soon_threadsafe(running.set)
        statuses.append(first.returncode)
        subprocess.run(["true"], check=True)

    (threads := Threads()).enter()
    thread = loop.run_in_executor(None, work)
    await running.wait()
    await stop(threads)
    with pytest.raises(LeadershipLost):
        await thread
    assert statuses == [-signal.SIGTERM]
