"""Work in Python under `tenure.lead`, with peers. Arguments: JOURNAL LOCK NAME KUBECONFIG.

It journals as `worker.py` does, and never checks its term.
On SIGUSR1, a C call holds the GIL for 5 s.
"""

import ctypes
import os
import signal
import sys
import time

import tenure

journal = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
lock, name, kubeconfig = sys.argv[2:]


def note(what):
    line = f"{time.monotonic()} {term.identity} {term.token} {os.getpid()} {what}\n"
    os.write(journal, line.encode())


def hold_the_gil(*_):
    note("holding")
    ctypes.PyDLL(None).sleep(5)
    note("held")


signal.signal(signal.SIGUSR1, hold_the_gil)
timings = {"lease_duration": 600, "renew_deadline": 400, "retry_period": 0.5}
peers = {"identity": name, "peer_listen": "127.0.0.1:0"}
with tenure.lead(lock, kubeconfig=kubeconfig, **timings, **peers) as term:
    while True:
        note("work")
        time.sleep(0.01)
