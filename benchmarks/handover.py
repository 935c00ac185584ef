"""A directed handover beside SIGTERM, and a restart with a state directory."""

import contextlib
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import psutil

from benchmarks.candidates import PATIENCE, kill
from benchmarks.peers import LEASE, NAMESPACE, RENEW, RETRY, VERSION
from benchmarks.report import median_and_worst, progress, table
from tenure.errors import TenureError
from tenure.sandbox import Sandbox

TRIALS = 20
NAMES = ["a", "b", "c"]
LOCK = f"{NAMESPACE}/bench"
TENURE = [sys.executable, "-m", "tenure"]
# The command reads the clock itself, so a slow reader can neither stretch nor shrink a gap.
WORK = """
note() { echo "$1 $EPOCHREALTIME ${TENURE_IDENTITY%_*}" >> journal; }
trap 'note last; exit' TERM
sleep 3600 &
note first
wait
"""


def run(trials: int) -> None:
    figures = defaultdict(list)
    with (
        Sandbox(version=VERSION) as sandbox,
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Replicas(sandbox.kubeconfig, Path(folder))) as replicas,
    ):
        for name in NAMES:
            replicas.start(name)
        replicas.note("first", after=0)
        progress("handover, SIGTERM and restart, in turn")
        for _ in range(trials):
            for trial in (_handover, _sigterm, _restart):
                # Lets the last start settle, and picks a uniform phase of the renewals.
                time.sleep(0.5 + random.uniform(0, RETRY))
                for case, seconds in trial(replicas, replicas.leader()).items():
                    figures[case].append(seconds)
    print(f"Timings {LEASE}s/{RENEW}s/{RETRY}s, {len(NAMES)} candidates, {trials} trials a row\n")
    rows = [[case, *median_and_worst(seconds)] for case, seconds in figures.items()]
    print(table(["Case", "Median", "Worst"], rows))


def _handover(replicas: "Replicas", leader: str) -> dict[str, float]:
    target = random.choice([name for name in NAMES if name != leader])
    asked_at = time.time()
    if subprocess.call(
        [*TENURE, "handover", LOCK, "--to", target], env=replicas.env, stdout=subprocess.DEVNULL
    ):
        raise TenureError(f"the handover to {target} failed; use a quieter machine")
    took = time.time() - asked_at
    return {
        "`tenure handover --to`: the whole command": took,
        "`tenure handover --to`: last work to first work": replicas.gap(asked_at),
    }


def _sigterm(replicas: "Replicas", leader: str) -> dict[str, float]:
    struck_at = time.time()
    replicas.processes[leader].terminate()
    gap = replicas.gap(struck_at)
    replicas.processes[leader].wait()
    replicas.start(leader)
    return {"SIGTERM: last work to first work": gap}


def _restart(replicas: "Replicas", leader: str) -> dict[str, float]:
    replicas.vanish(leader)
    started_at = time.time()
    replicas.start(leader)
    began_at = replicas.note("first", after=started_at)
    return {"Restart with `--state-dir`: process start to first work": began_at - started_at}


class Replicas:
    def __init__(self, kubeconfig: Path, folder: Path) -> None:
        # Nothing inherited may point a replica at a proxy or at another cluster.
        self.env = {"PATH": os.environ["PATH"], "KUBECONFIG": str(kubeconfig)}
        self.processes: dict[str, subprocess.Popen] = {}
        self._folder = folder
        (folder / "journal").touch()

    def start(self, name: str) -> None:
        argv = [*TENURE, "run", f"--lock={LOCK}", f"--identity={name}", f"--state-dir={name}"]
        argv += [f"--lease-duration={LEASE}s", f"--renew-deadline={RENEW}s"]
        argv += [f"--retry-period={RETRY}s", "--", "bash", "-c", WORK]
        log = self._folder / f"{name}.log"
        with log.open("w") as output:
            self.processes[name] = subprocess.Popen(
                argv, cwd=self._folder, env=self.env, stdin=subprocess.DEVNULL, stderr=output
            )
        _wait(lambda: "attempting to acquire" in log.read_text(), f"{name} to campaign")

    def leader(self) -> str:
        return self._notes()[-1][2]

    def note(self, what: str, after: float) -> float:
        """Wait for a command's `first` or `last` work since `after`, and return its time."""

        def times() -> list[float]:
            return [float(at) for did, at, _ in self._notes() if did == what and float(at) > after]

        _wait(times, f"a command's {what} work")
        return times()[0]

    def gap(self, after: float) -> float:
        return self.note("first", after) - self.note("last", after)

    def vanish(self, name: str) -> None:
        if (process := self.processes[name]).poll() is None:
            elector = psutil.Process(process.pid)
            kill([elector, *elector.children(recursive=True)])
            process.wait()

    def close(self) -> None:
        for name in self.processes:
            self.vanish(name)

    def _notes(self) -> list[list[str]]:
        return [line.split() for line in (self._folder / "journal").read_text().split("\n")[:-1]]


def _wait(condition: Callable[[], object], what: str) -> None:
    limit = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > limit:
            raise TenureError(f"waited {PATIENCE} s for {what}; use a quieter machine")
        time.sleep(0.05)
