"""Run many histories: `PYTHONPATH=tests python -m simulation.catalog --histories 5000`."""

import argparse
import logging
from collections import Counter
from multiprocessing import get_context

from simulation.catalog.history import run_history

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--histories", type=int, default=5000)
parser.add_argument("--first", type=int, default=0, help="the first seed")
args = parser.parse_args()
logging.disable()
with get_context("fork").Pool() as pool:
    seeds = range(args.first, args.first + args.histories)
    seen = sum(pool.imap_unordered(run_history, seeds, 10), Counter())
print(f"{args.histories} histories broke no invariant")
for what, count in seen.most_common():
    print(f"{count:8} {what}")
