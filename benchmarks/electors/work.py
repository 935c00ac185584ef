"""The work of every Python elector here, and the settings that peers.py gives them.

Work prints one line and rests. With BLOCK set it repeats the line, and once a file of that name
exists it blocks: it carries on without ever yielding its thread.
"""

import asyncio
import os
import signal
import time

NAMESPACE, LOCK = os.environ["LOCK"].split("/")
LEASE, RENEW, RETRY = map(int, os.environ["TIMINGS"].split("/"))
BLOCK = os.environ.get("BLOCK")
PAUSE = 0.1 if BLOCK else 3600


def announce() -> None:
    print("attempting to acquire", flush=True)


def in_thread() -> None:
    while True:
        print("at work", flush=True)
        time.sleep(PAUSE)


async def in_loop() -> None:
    while not _blocked():
        print("at work", flush=True)
        await asyncio.sleep(PAUSE)
    in_thread()


def _blocked() -> bool:
    return bool(BLOCK) and os.path.exists(BLOCK)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: _blocked() or os._exit(0))
    in_thread()
