"""Whether a term under the preset `fast` survives the loss of etcd's leader."""

import asyncio
import tempfile
from pathlib import Path

from benchmarks.report import median_and_worst, progress, table
from benchmarks.teams import Route, Team, freeze, save_logs, three_masters

TRIALS = 20


def run(trials: int) -> None:
    outcomes = []
    with three_masters() as sandbox:
        for trial in range(trials):
            team = Team(Route.LISTED, preset="fast")
            (outcome,) = asyncio.run(freeze(sandbox, [team], whole=True))
            outcomes.append(outcome)
            term = "same term"
            if not outcome.same_term:
                log = Path(tempfile.mkdtemp(prefix="tenure-fast-preset-"), "replicas.log")
                save_logs(log, outcome)
                term = f"term lost; see {log}"
            times = f"etcd {outcome.etcd:.2f} s, reconciled {outcome.reconciled:.2f} s"
            progress(f"trial {trial}: {times}, {term}")
    print(f"The term survived in {sum(each.same_term for each in outcomes)} of {trials} trials.\n")
    rows = [
        ["etcd accepts a write", *median_and_worst([each.etcd for each in outcomes])],
        ["That object is reconciled", *median_and_worst([each.reconciled for each in outcomes])],
    ]
    print(table(["From the freeze until", "Median", "Worst"], rows))
