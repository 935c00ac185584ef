"""The doctor on saved evidence: a long log, and ten times as many elections."""

import json
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.process import TENURE, measure
from benchmarks.report import duration, table
from tenure.election.core.record import timestamp

TRIALS = 3
NOW = 1772359200
SIZES = (200, 2000)


def line(time: float, words: str) -> str:
    return f"{timestamp(time)} I0301 10:00:00.123456       1 controller.go:114] {words}\n"


def long_log(path: Path) -> None:
    """One line in a hundred is a renewal, and one a neighbour's."""
    with path.open("w") as log:
        for second in range(0, 34_000, 2):
            time = NOW + second
            noise = line(time, '"Reconciled" kind="Database" name="orders" took="12ms"')
            log.write(noise * 98 + line(time, "successfully renewed lease ns/a"))
            log.write(line(time, "Waited for 3.2s due to client-side throttling"))
        log.write(line(time + 10, "failed to renew lease ns/a: timed out"))


def bundle(folder: Path, size: int) -> None:
    """Each election has an expired Lease, a pod, and a log with a loss."""
    items = []
    for n in range(size):
        name, time = f"op-{n}", NOW - 100 + n % 60
        spec = {"holderIdentity": name, "leaseDurationSeconds": 15, "renewTime": timestamp(time)}
        metadata = {"name": name, "namespace": name}
        items += [{"kind": "Lease", "metadata": metadata, "spec": spec}]
        items += [{"kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "a"}]}}]
        log = folder / "namespaces" / name / "pods" / name / "a" / "a" / "logs" / "previous.log"
        log.parent.mkdir(parents=True)
        log.write_text(
            line(time - 600, f"successfully acquired lease {name}/{name}")
            + line(time + 8, f"error retrieving resource lock {name}/{name}: connection refused")
            + line(time + 10, f"failed to renew lease {name}/{name}: timed out")
        )
    (folder / "objects.json").write_text(json.dumps({"kind": "List", "items": items}))


def run(trials: int) -> None:
    def row(name: str, *flags: object) -> list[str]:
        costs = [measure([*TENURE, "doctor", *flags], status=1) for _ in range(trials)]
        seconds = median(cost.seconds for cost in costs)
        lines = str(costs[0].output.count(b"\n"))
        return [name, duration(seconds), f"{max(cost.mebibytes for cost in costs):.0f} MiB", lines]

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        long_log(log := folder / "controller.log")
        rows = [row(f"A log of {log.stat().st_size / 1e6:.0f} MB", "--from", log)]
        for size in SIZES:
            bundle(evidence := folder / str(size), size)
            rows.append(
                row(f"{size:,} elections", "--from", evidence, "--report", folder / "a.html")
            )
    print(table(["Evidence", "Time", "Peak memory", "Lines printed"], rows))
