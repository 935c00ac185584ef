"""The electors under test, each as a program that campaigns for a Lease."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tenure.sandbox import binaries

VERSION = "1.34"
NAMESPACE = "default"
LEASE, RENEW, RETRY = 15, 10, 2


@dataclass(frozen=True)
class Peer:
    name: str
    # From a kubeconfig and a Lease's name to a command line.
    command: Callable[[Path, str], list[str]]
    # What it prints, on either stream, once it campaigns and once its work has begun.
    campaigning: str = "attempting to acquire"
    working: str = "successfully acquired"
    # Whether the work is a process of its own, which can crash while the elector lives on.
    supervises: bool = False


def _tenure(kubeconfig: Path, lock: str) -> list[str]:
    return [
        *(sys.executable, "-m", "tenure", "run"),
        f"--kubeconfig={kubeconfig}",
        f"--lock={NAMESPACE}/{lock}",
        f"--lease-duration={LEASE}s",
        f"--renew-deadline={RENEW}s",
        f"--retry-period={RETRY}s",
        *("--", "sh", "-c", "echo the command is running; exec sleep 3600"),
    ]


def _scheduler(kubeconfig: Path, lock: str) -> list[str]:
    return [
        str(binaries.kubernetes(VERSION) / "kube-scheduler"),
        f"--kubeconfig={kubeconfig}",
        "--secure-port=0",
        f"--leader-elect-resource-namespace={NAMESPACE}",
        f"--leader-elect-resource-name={lock}",
        f"--leader-elect-lease-duration={LEASE}s",
        f"--leader-elect-renew-deadline={RENEW}s",
        f"--leader-elect-retry-period={RETRY}s",
    ]


TENURE = Peer("Tenure", _tenure, working="the command is running", supervises=True)
PEERS = [
    TENURE,
    Peer(f"kube-scheduler {VERSION}", _scheduler),
]
