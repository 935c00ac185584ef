"""Work that runs a stubborn script. Arguments: HABIT JOURNAL LOCK KUBECONFIG [MANAGER'S FLAGS].

The script, a child that clears its environment and a daemon each note their id in the journal.
"""

import asyncio
import ctypes
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import tenure

habit, journal, lock, kubeconfig, *flags = sys.argv[1:]
manager = tenure.Manager(lock, namespace=lock.partition("/")[0])
SCRIPT = """
trap '' TERM
(setsid sh -c 'echo $$ >>"$0"; exec sleep 600' "$0" &)
env -i sh -c 'echo $$ >>"$0"; exec sleep 600' "$0" &
echo $$ >>"$0"; exec sleep 600
"""
COMMAND = ["sh", "-c", SCRIPT, journal]


async def awaits(obj=None, ctx=None):
    await (await asyncio.create_subprocess_exec(*COMMAND)).wait()


def blocks(obj, ctx):
    while True:
        subprocess.run(COMMAND, check=False)


def asks(obj, ctx):
    Path(journal).write_text("asking")
    try:
        while True:
            ctx.kube.fresh(obj)
    except tenure.LeadershipLost:
        Path(journal).write_text("told")
        raise


async def leads():
    async with tenure.lead(lock, kubeconfig=kubeconfig):
        await awaits()


if habit == "leads":
    with suppress(KeyboardInterrupt):
        asyncio.run(leads())
elif habit == "overruns":
    timings = {"lease_duration": 3, "renew_deadline": 2, "retry_period": 0.3}
    with tenure.lead(lock, kubeconfig=kubeconfig, **timings):
        subprocess.Popen(COMMAND)
        # Holding the GIL leaves only the kernel's timer to end this process.
        ctypes.PyDLL(None).sleep(100)
else:
    options = {"timeout": 1} if habit == "times-out" else {}
    reconcile = {"blocks": blocks, "asks": asks}.get(habit, awaits)
    manager.controller(manager.cache("configmaps", labels="wanted"), **options)(reconcile)
    manager.main(["--kubeconfig", kubeconfig, *flags])
