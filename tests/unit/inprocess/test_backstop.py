"""The kernel's timer in a container's first process, which SIGKILL cannot end."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, time
from tenure.election.backstop import Backstop
timer = Backstop("ns/op")
if {full}:
    os.set_blocking(2, False)
    os.write(2, bytes(1 << 20))
    os.set_blocking(2, True)
timer.set(1)
time.sleep(600)
"""


@pytest.mark.parametrize("full", [False, True])
def test_it_says_why_it_exits_unless_nobody_reads_the_log(full):
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    argv = [*container, sys.executable, "-c", PROGRAM.format(full=full)]
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as process:
        assert process.wait(60) == 1
        assert (b"lease ns/op: the process stood still" in process.stderr.read()) != full
