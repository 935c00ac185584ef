"""Many elections in one process, at 15s/10s/2s."""

import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.report import duration, progress, table
from tenure.errors import TenureError
from tenure.sandbox import Sandbox

# Minutes for the largest count. The others only give the slope, and get half a minute.
TRIALS = 5
COUNTS = (1, 100, 1000)
PATIENCE = 120


def hold(kubeconfig: Path, count: int, seconds: float) -> list[str]:
    program = [sys.executable, "-m", "benchmarks.many_elections", str(kubeconfig), str(count)]
    with tempfile.NamedTemporaryFile() as output:
        said = Path(output.name).read_text
        process, started = psutil.Popen(program, stdout=output), time.monotonic()
        try:
            while said().count("won") < count:
                if process.poll() is not None or time.monotonic() - started > PATIENCE:
                    raise TenureError(f"only {said().count('won')} of {count} locks were won")
                time.sleep(0.1)
            won_in, before = time.monotonic() - started, sum(process.cpu_times()[:2])
            try:
                process.wait(seconds)
                raise TenureError(f"the process that held {count} locks exited")
            except psutil.TimeoutExpired:
                cpu = (sum(process.cpu_times()[:2]) - before) / seconds
            memory, sockets = process.memory_info().rss / 2**20, len(process.net_connections())
        finally:
            process.kill()
        lost = said().count("lost")
    figures = [duration(won_in), f"{seconds:g} s", lost, f"{cpu:.1%}", f"{memory:.0f} MiB", sockets]
    return [f"{count:,}", *map(str, figures)]


def run(trials: int) -> None:
    rows = []
    with Sandbox() as sandbox:
        for count in COUNTS:
            progress(f"{count} elections")
            rows.append(hold(sandbox.kubeconfig, count, 60 * trials if count == COUNTS[-1] else 30))
    header = [
        "Elections",
        "All won in",
        "Held for",
        "Lost",
        "CPU, of a core",
        "Memory",
        "Connections",
    ]
    print(table(header, rows))
