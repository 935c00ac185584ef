"""A pytest plugin that takes from Python what it has only on Linux, as far as Tenure can tell."""

import os
import socket
import sys
import time

import psutil

# These choose their own way as they are imported, and must go on working here.
import aiohttp  # isort: skip  # noqa: F401
import trustme  # isort: skip  # noqa: F401

LINUX_ONLY = {
    os: "waitid pipe2 memfd_create eventfd pidfd_open sched_getaffinity",
    socket: "TCP_KEEPIDLE TCP_USER_TIMEOUT SO_PEERCRED",
    time: "CLOCK_BOOTTIME",
}
for module, names in LINUX_ONLY.items():
    for name in names.split():
        delattr(module, name)


class Darwin:
    """Tenure's view of a module whose `platform` or `LINUX` says where it runs."""

    platform, LINUX = "darwin", False

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        return getattr(self._module, name)


def _refuse(event, args):
    paths = ("open", "os.listdir", "ctypes.dlopen")
    if event in paths and str(args[0]).startswith(("/proc", "librt")):
        frame = sys._getframe(1)
        while frame.f_globals["__name__"].startswith(("pathlib", "ctypes")):
            frame = frame.f_back
        if frame.f_globals["__name__"].startswith("tenure"):
            raise FileNotFoundError(2, "No such file or directory", args[0])


sys.addaudithook(_refuse)


def pytest_collection_finish():
    import tenure.sandbox.control_plane  # noqa: F401

    for name, module in list(sys.modules.items()):
        for seen in (sys, psutil):
            if name.startswith("tenure") and vars(module).get(seen.__name__) is seen:
                setattr(module, seen.__name__, Darwin(seen))
