"""A library user that misbehaves. Arguments: LOCK KUBECONFIG JOURNAL NAME HABIT."""

import asyncio
import ctypes
import os
import sys
import time
import warnings

import tenure

lock, kubeconfig, journal, name, habit = sys.argv[1:]
options = {"lease_duration": 5, "renew_deadline": 3.5, "retry_period": 0.5}
options |= {"identity": name, "kubeconfig": kubeconfig}


def work(term):
    with open(journal, "a") as file:
        file.write(f"{time.monotonic()} {term.identity} {term.token} {os.getpid()} work\n")


def work_without_asking(term):
    for _ in range(10000):
        work(term)
        time.sleep(0.01)


async def hang():
    async with tenure.lead(lock, hang_limit="500ms", **options) as term:
        work_without_asking(term)


if habit == "hangs":
    asyncio.run(hang())
else:
    with tenure.lead(lock, **options) as term:
        work(term)
        if habit == "holds-gil":
            ctypes.PyDLL(None).sleep(100)
        if habit == "forks":
            # From 3.12, Python warns of any fork beside a thread, and the election runs on one.
            warnings.filterwarnings("ignore", "This process .* is multi-threaded")
            if child := os.fork():
                os.waitpid(child, 0)
                print("parent", term.remaining > 0, flush=True)
            else:
                print("child", term.remaining > 0, flush=True)
                sys.exit()
        work_without_asking(term)
