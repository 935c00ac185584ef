"""Run many simulated histories on every core, or replay one."""

import argparse
import sys
import time
from functools import partial
from multiprocessing import Pool

from simulation.deputies import history as deputies
from simulation.history import replay, run_history
from simulation.sharding import history as sharded


def summarise(run, seed):
    outcome = run(seed)
    return seed, outcome.violation and str(outcome.violation), outcome.terms, outcome.recovery


def soak(run, seeds):
    started, failures, terms, slowest = time.monotonic(), [], 0, 0
    with Pool() as pool:
        for seed, violation, count, recovery in pool.imap(partial(summarise, run), seeds, 20):
            terms, slowest = terms + count, max(slowest, recovery)
            if violation:
                failures.append(seed)
                print(f"seed {seed}: {violation}", flush=True)
    if failures:
        print(replay(failures[0], run))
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
    parser.add_argument("--sharded", action="store_true", help="fleets that mix layouts")
    parser.add_argument("--peers", action="store_true", help="replicas that name deputies")
    options = parser.parse_args()
    run = sharded.run_history if options.sharded else run_history
    if options.peers:
        run = deputies.run_sharded_history if options.sharded else deputies.run_history
    if options.seed is not None:
        print(replay(options.seed, run))
        return bool(run(options.seed).violation)
    if options.histories < 1:
        parser.error("--histories must be at least 1")
    return soak(run, range(options.first, options.first + options.histories))


if __name__ == "__main__":
    sys.exit(main())
