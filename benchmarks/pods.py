"""The manager in real pods: the time until an order is filled, after each kind of fault."""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.report import median_and_worst, progress, table

TRIALS = 3


def run(trials: int) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.pods import three_masters
    from support.waiting import until

    times: dict[str, list[float]] = defaultdict(list)

    def order_after(fault: str) -> None:
        times[fault].append(masters.order())
        progress(f"{fault}: {times[fault][-1]:.1f} s")

    with tempfile.TemporaryDirectory() as folder, three_masters(Path(folder)) as masters:
        masters.order()
        times["Each order during the upgrade"] = masters.upgrade()
        for _ in range(trials):
            masters.replace_manager()
            token = masters.token(masters.lead_on_master_0())
            order_after("No fault")
            masters.rotate_tokens()
            until(lambda token=token: masters.is_refused(token))
            order_after("The token is void, and a new one projected")
            for fault in ("The leader's container is killed", "It is killed again"):
                masters.lead_on_master_0()
                masters.kill(0, "tenure manager")
                order_after(fault)
            masters.replace_manager()
            for master, whose in ((1, "A standby's"), (0, "The leader's")):
                masters.lead_on_master_0()
                masters.sandbox.freeze_master(master)
                order_after(f"{whose} master loses power")
                masters.sandbox.thaw_master(master)
        masters.assert_nothing_was_done_twice()
    usual = median(times["No fault"])
    rows = [
        [fault, *median_and_worst(each), f"{median(each) / usual:.0f}"]
        for fault, each in times.items()
    ]
    print(table(["Fault", "Median", "Worst", "Times an order with no fault"], rows))
