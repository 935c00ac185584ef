"""A Python process that has imported Tenure, and forks a child for each program that a test starts.

Importing Tenure and its libraries costs most of a CPU second, and the tests start hundreds of
programs. The argument is the number of a socket; `support.processes` holds its other end. Each
request is JSON, and comes with a socket for the reply.
"""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import sys
import types
from contextlib import suppress

import tenure
from tenure.cli import _no_system_authorities
from tenure.supervise import tree


def preload():
    # As in the `tenure` command, so that a request that relies on aiohttp's default context fails.
    with _no_system_authorities():
        for module in pkgutil.walk_packages(tenure.__path__, "tenure."):
            if not module.name.startswith(("tenure.__main__", "tenure.sandbox.")):
                importlib.import_module(module.name)
    # A child's garbage collector would otherwise touch, and so copy, every page.
    gc.freeze()


def serve(requests):
    """Answer requests until the tests end. Only a child returns, with its request and streams."""
    statuses = {}
    while True:
        message, descriptors, _, _ = socket.recv_fds(requests, 1 << 18, 4)
        if not message:
            os._exit(0)
        request, (reply, *streams) = json.loads(message), descriptors
        if pid := request.get("poll"):
            if pid not in statuses and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                statuses[pid] = os.waitstatus_to_exitcode(ended[1])
            answer = statuses.get(pid)
        elif answer := os.fork():
            statuses.pop(answer, None)
        else:
            os.close(reply)
            return request, streams
        # Ctrl-C may have interrupted the test that asked.
        with suppress(BrokenPipeError):
            os.write(reply, json.dumps(answer).encode())
        for descriptor in descriptors:
            os.close(descriptor)


def become(request, streams):
    """Do what `python ARGS` would do."""
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    # `tenure run` reads its environment from /proc, where a fork keeps that of the server.
    tree.original_environment = request["env"].copy
    match request["args"]:
        case ["-m", module, *args]:
            sys.argv, sys.path[0] = ["-m", *args], request["cwd"]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *args]:
            sys.argv, sys.path[0] = ["-c", *args], ""
            main = sys.modules["__main__"] = types.ModuleType("__main__")
            exec(code, vars(main))
        case [script, *args]:
            sys.argv, sys.path[0] = [script, *args], os.path.dirname(script)
            runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    # After a Ctrl-C, the tests still need this process in order to end its children.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # This folder's modules must not hide a library's.
    sys.path[0] = os.devnull
    preload()
    with socket.socket(fileno=int(sys.argv[1])) as requests:
        job = serve(requests)
    become(*job)
