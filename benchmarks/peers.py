"""The electors under test, each as a program that campaigns for a lock."""

import functools
import hashlib
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from benchmarks.locks import NAMESPACE, Lease, Peering
from tenure.errors import TenureError
from tenure.sandbox import binaries

VERSION = "1.34"
LEASE, RENEW, RETRY = 15, 10, 2
ELECTORS = Path(__file__).parent / "electors"


class Seat(NamedTuple):
    """What one candidate is told."""

    kubeconfig: Path
    lock: str
    # How many candidates were started on this lock before it.
    rank: int
    # If given, the work reports ten times a second, and blocks once this file exists.
    block: Path | None

    def environment(self) -> dict[str, str]:
        return {
            "KUBECONFIG": str(self.kubeconfig),
            "LOCK": f"{NAMESPACE}/{self.lock}",
            "TIMINGS": f"{LEASE}/{RENEW}/{RETRY}",
            "RANK": str(self.rank),
            "BLOCK": str(self.block or ""),
        }


@dataclass(frozen=True)
class Peer:
    name: str
    command: Callable[[Seat], list[str]]
    # What it prints, on either stream, once it campaigns and once its work has begun.
    campaigning: str = "attempting to acquire"
    working: str = "at work"
    # Whether the work is a process of its own, which can crash while the elector lives on.
    supervises: bool = False
    # Whether the work is not ours to write. It then counts as lasting until the process exits.
    sealed: bool = False
    lock: Lease | Peering = field(default_factory=Lease)
    # The time between a leader's renewals.
    period: float = RETRY


def _tenure(seat: Seat) -> list[str]:
    resting = ["sh", "-c", "echo at work; exec sleep 3600"]
    return [
        *(sys.executable, "-m", "tenure", "run"),
        f"--kubeconfig={seat.kubeconfig}",
        f"--lock={NAMESPACE}/{seat.lock}",
        f"--lease-duration={LEASE}s",
        f"--renew-deadline={RENEW}s",
        f"--retry-period={RETRY}s",
        "--",
        *([sys.executable, str(ELECTORS / "work.py")] if seat.block else resting),
    ]


def go_program(program: str, *flags: str) -> Peer:
    def command(seat: Seat) -> list[str]:
        return [
            str(binaries.kubernetes(VERSION) / program),
            f"--kubeconfig={seat.kubeconfig}",
            "--secure-port=0",
            f"--leader-elect-resource-namespace={NAMESPACE}",
            f"--leader-elect-resource-name={seat.lock}",
            f"--leader-elect-lease-duration={LEASE}s",
            f"--leader-elect-renew-deadline={RENEW}s",
            f"--leader-elect-retry-period={RETRY}s",
            *flags,
        ]

    return Peer(f"{program} {VERSION}", command, working="successfully acquired", sealed=True)


def _script(name: str, python: str | Path = sys.executable) -> Callable[[Seat], list[str]]:
    return lambda _: [str(python), str(ELECTORS / f"with_{name}.py")]


def _installed(package: str, **traits: object) -> Peer:
    try:
        return Peer(f"{package} {metadata.version(package)}", _script(package), **traits)
    except metadata.PackageNotFoundError:
        raise TenureError(
            f"{package} is not installed; run pip install -r requirements-bench.txt"
        ) from None


def _cloudcoil() -> Peer:
    """It needs Python 3.14, so it gets an environment of its own beside the sandbox's programs."""
    pins = ELECTORS / "requirements-cloudcoil.txt"
    base = binaries.install("python 3.14.*")
    home = base.parent.with_name(f"cloudcoil-{hashlib.sha256(pins.read_bytes()).hexdigest()[:8]}")
    python, complete = home / "bin" / "python", home / ".complete"
    if not complete.exists():
        _check(base / "python", "-m", "venv", "--clear", home)
        _check(python, "-m", "pip", "install", "--disable-pip-version-check", "-r", pins)
        complete.touch()
    version = _check(python, "-c", "import importlib.metadata as m; print(m.version('cloudcoil'))")
    return Peer(f"cloudcoil {version}", _script("cloudcoil", python))


def _check(*command: str | Path) -> str:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise TenureError(result.stderr.strip().rpartition("\n")[2])
    return result.stdout.strip()


TENURE = Peer("tenure run", _tenure, supervises=True)
LIBRARY = Peer("tenure.lead", _script("tenure"))
FOLLOWER = Peer(
    "tenure.follow", lambda _: [sys.executable, str(ELECTORS / "follower.py")], "following"
)


@functools.cache
def rivals() -> list[Peer]:
    peers = [
        go_program("kube-scheduler"),
        # The sandbox has a controller manager already, so these run one controller with no work.
        go_program(
            "kube-controller-manager",
            "--controllers=ttl-controller",
            "--feature-gates=WatchListClient=false",
        ),
        _installed("kubernetes"),
        _installed("kubernetes_asyncio"),
        # It renews every 50 to 55 s.
        _installed("kopf", campaigning="Keep-alive in", lock=Peering(), period=52.5),
    ]
    try:
        peers.append(_cloudcoil())
    except TenureError as error:
        print(f"cloudcoil is left out, since it did not install: {error}\n")
    return peers
