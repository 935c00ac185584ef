"""What an operator costs, beside the same one on client-go."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import median

from benchmarks import COST_PARTS
from benchmarks.cost import building, parts
from benchmarks.cost.cluster import GO, TENURE, cluster
from benchmarks.report import progress, table

TRIALS = 1


def _row(name: str, values: Mapping[str, list[float]]) -> list[str]:
    def shown(value: float) -> str:
        return f"{value:,.0f}" if value >= 30 else f"{value:.3g}"

    ours = median(values[TENURE])
    if GO not in values:
        return [name, shown(ours), "", ""]
    theirs = median(values[GO])
    return [name, shown(ours), shown(theirs), f"{ours / theirs:.2f}" if theirs > 0 else ""]


def run(trials: int, sizes: Mapping[str, int] = COST_PARTS) -> None:
    building.peer()
    figures = defaultdict(lambda: defaultdict(list))
    for part, size in list(sizes.items()) * trials:
        progress(f"{part}={size}")
        with cluster() as fresh:
            for name, side, value in getattr(parts, part)(fresh, size):
                progress(f"{side}: {name}: {value:.4g}")
                figures[name][side].append(value)
    header = ["Measure", "Tenure", f"client-go {building.client_go()}", "Tenure / Go"]
    print(table(header, [_row(name, values) for name, values in figures.items()]))
