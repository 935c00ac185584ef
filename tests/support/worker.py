"""The replicated program: it notes in a shared journal each moment at which it works.

Arguments: JOURNAL, then any of `stubborn` (ignores SIGTERM), `drains` (works on after SIGTERM
until SIGUSR2) and `daemon` (leaves a second copy in a session of its own).
"""

import os
import signal
import sys
import time

journal = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
habits = sys.argv[2:]


def note(what):
    identity, token = os.environ["TENURE_IDENTITY"], os.environ["TENURE_TOKEN"]
    os.write(journal, f"{time.monotonic()} {identity} {token} {os.getpid()} {what}\n".encode())


def terminated(*_):
    note("SIGTERM")
    if "stubborn" not in habits and "drains" not in habits:
        os._exit(0)


signal.signal(signal.SIGTERM, terminated)
signal.signal(signal.SIGHUP, lambda *_: note("SIGHUP"))
signal.signal(signal.SIGUSR2, lambda *_: os._exit(7))
if "daemon" in habits and not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for _ in range(20000):
        note("daemon")
        time.sleep(0.01)
    os._exit(0)
for _ in range(20000):
    note("work")
    time.sleep(0.01)
