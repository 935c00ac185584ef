"""Running a command to its end, and what it cost."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass

TENURE = [sys.executable, "-m", "tenure"]
# A child's peak memory starts from its parent's, so a small parent stands in between.
LAUNCHER = """
import os, sys
pid = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ)
_, status, usage = os.wait4(pid, 0)
os.write(int(sys.argv[1]), f"{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss}".encode())
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Cost:
    seconds: float
    cpu: float
    mebibytes: float
    output: bytes


def measure(argv: Sequence[object], status: int = 0, **options) -> Cost:
    reading, writing = os.pipe()
    started = time.perf_counter()
    launch = [sys.executable, "-IS", "-c", LAUNCHER, str(writing), *map(str, argv)]
    done = subprocess.run(launch, pass_fds=[writing], stdout=subprocess.PIPE, **options)
    seconds = time.perf_counter() - started
    if done.returncode != status:
        raise subprocess.CalledProcessError(done.returncode, done.args)
    os.close(writing)
    with open(reading) as usage:
        cpu, kibibytes = usage.read().split()
    return Cost(seconds, float(cpu), int(kibibytes) / 1024, done.stdout)
