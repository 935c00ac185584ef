"""An operator for a pod. It watches a version that is not stored, and looks into its own pod."""

import math
import socket
from dataclasses import dataclass

import tenure


@dataclass
class Gigabytes:
    gb: int


@dataclass
class Megabytes:
    mb: int


@dataclass
class Status:
    report: str = ""


manager = tenure.Manager("disks", namespace="disks")
stored = manager.crd("Disk", "example.com/v1", spec=Gigabytes, status=Status)
disks = manager.crd("Disk", "example.com/v2", spec=Megabytes, status=Status, storage=False)
manager.convert(stored, disks)(lambda disk: Megabytes(disk.spec.gb * 1000))
manager.convert(disks, stored)(lambda disk: Gigabytes(math.ceil(disk.spec.mb / 1000)))
manager.needs("pods/exec", "get", "create")
manager.needs("pods/log", "get")


@manager.controller(disks)
def reconcile(disk, ctx):
    ctx.log.info("measuring")
    pod, size = socket.gethostname(), f"{disk.spec.mb} MB"
    done = ctx.kube.exec(pod, ["sh", "-c", "cat; exit 3"], stdin=size.encode())
    assert "measuring" in ctx.kube.logs(pod, tail=20)
    ctx.kube.set_status(disk, Status(f"{done.stdout.decode()}, exit {done.returncode}, logged"))


manager.main()
