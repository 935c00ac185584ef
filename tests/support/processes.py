"""Starting programs cheaply: a Python program is forked from `fork_server.py`.

A forked program is a real process, with its own pid, signals and exit status, but it finds Tenure
already imported. A test of what a fresh interpreter does uses `subprocess` instead.
"""

import atexit
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

_starting = threading.Lock()


@functools.cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        argv = [sys.executable, Path(__file__).with_name("fork_server.py"), str(theirs.fileno())]
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        process = subprocess.Popen(argv, pass_fds=[theirs.fileno()], **quiet)
    atexit.register(process.wait)
    atexit.register(ours.shutdown, socket.SHUT_RDWR)
    return ours


def _ask(request, *streams):
    with _starting:
        server = _server()
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            descriptors = [each.fileno() for each in (theirs, *streams)]
            socket.send_fds(server, [json.dumps(request).encode()], descriptors)
        reply = ours.recv(64)
    assert reply, "the fork server has ended; see the standard error of the first test that used it"
    return json.loads(reply)


class Forked:
    """A child of the fork server, with the methods of `subprocess.Popen` that the tests use."""

    def __init__(self, argv, streams, env, cwd):
        self.args, self.returncode = argv, None
        request = {
            "args": [os.fspath(arg) for arg in argv[1:]],
            "env": {k: os.fspath(v) for k, v in (os.environ if env is None else env).items()},
            "cwd": os.path.abspath(cwd or "."),
        }
        self.pid = _ask(request, *streams)

    def poll(self):
        if self.returncode is None:
            self.returncode = _ask({"poll": self.pid})
        return self.returncode

    def wait(self, timeout=None):
        started = time.monotonic()
        while self.poll() is None:
            waited = time.monotonic() - started
            if timeout is not None and waited > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(min(0.005 + waited / 5, 0.05))
        return self.returncode

    def send_signal(self, number):
        # The server collects a child only when polled, so until then the pid is not used again.
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def start(argv, stdout, stderr, *, stdin=None, env=None, cwd=None):
    """Start any program. Its streams are open files."""
    with open(os.devnull) as nothing:
        stdin = stdin or nothing
        # An option such as -I takes effect only when an interpreter starts.
        if argv[0] == sys.executable and (argv[1] in ("-m", "-c") or str(argv[1])[0] != "-"):
            return Forked(argv, (stdin, stdout, stderr), env, cwd)
        return subprocess.Popen(argv, stdin=stdin, stdout=stdout, stderr=stderr, env=env, cwd=cwd)


def run(argv, *, input="", timeout=120, **options):
    """Run a program to its end, and return its status and the text that it printed."""
    file = functools.partial(tempfile.TemporaryFile, "w+")
    with file() as stdin, file() as stdout, file() as stderr:
        stdin.write(input or "")
        stdin.seek(0)
        process = start(argv, stdout, stderr, stdin=stdin, **options)
        try:
            process.wait(timeout)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(argv, process.returncode, stdout.read(), stderr.read())
