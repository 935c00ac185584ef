"""Run many simulated histories on every core, or replay one."""

import argparse
import sys
import time
from multiprocessing import Pool

from simulation.history import replay, run_history


def summarise(seed):
    outcome = run_history(seed)
    return seed, outcome.violation and str(outcome.violation), outcome.terms, outcome.recovery


def soak(seeds):
    started, failures, terms, slowest = time.monotonic(), [], 0, 0
    with Pool() as pool:
        for seed, violation, count, recovery in pool.imap(summarise, seeds, chunksize=100):
            terms, slowest = terms + count, max(slowest, recovery)
            if violation:
                failures.append(seed)
                print(f"seed {seed}: {violation}", flush=True)
    if failures:
        print(replay(failures[0]))
    print(
        f"{len(seeds)} histories, {terms} terms, {len(failures)} failed, in "
        f"{time.monotonic() - started:.0f}s; the slowest recovery took {slowest:.0%} of its bound"
    )
    return bool(failures)


def main():
    parser = argparse.ArgumentParser(prog="python -m simulation", description=__doc__)
    parser.add_argument("--histories", type=int, default=1000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument("--seed", type=int, help="print the transcript of this one history")
    options = parser.parse_args()
    if options.seed is not None:
        print(replay(options.seed))
        return bool(run_history(options.seed).violation)
    if options.histories < 1:
        parser.error("--histories must be at least 1")
    return soak(range(options.first, options.first + options.histories))


if __name__ == "__main__":
    sys.exit(main())
