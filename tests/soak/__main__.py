import argparse
import random
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from support.fleet import Fleet

from soak.members import KINDS, Member
from soak.run import Run
from tenure.sandbox import Sandbox


def soak(folder, seconds, seed):
    with ExitStack() as stack:
        fleet = Fleet(stack.enter_context(Sandbox()), "default", folder)
        members = [Member(fleet, name) for name in KINDS]
        for member in members:
            stack.callback(member.relay.close)
        run = Run(fleet, members, random.Random(seed))
        try:
            run.go(seconds)
        finally:
            for replica in fleet.replicas:
                replica.vanish()
    fleet.assert_one_at_a_time()
    faults = ", ".join(f"{count} {name}" for name, count in run.counts.most_common())
    return f"{len(fleet.stints())} terms under {run.counts.total()} faults ({faults})"


def main():
    parser = argparse.ArgumentParser(
        prog="python -m soak", description="Strike real replicas with random faults."
    )
    parser.add_argument("--seconds", type=int, default=120, help="of faults (default: 120)")
    parser.add_argument("--seed", type=int, help="fixes the dice, but not the machine's timing")
    args = parser.parse_args()
    if args.seconds < 1:
        parser.error("--seconds must be at least 1")
    seed = random.randrange(2**32) if args.seed is None else args.seed
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="tenure-soak-"))
    print(f"seed {seed}; replicas {', '.join(f'{name} ({kind})' for name, kind in KINDS.items())}")
    try:
        summary = soak(folder, args.seconds, seed)
    except AssertionError as failure:
        sys.exit(f"seed {seed} FAILED: {failure}\nThe journal and the logs are in {folder}")
    except KeyboardInterrupt:
        sys.exit(f"seed {seed} was interrupted. The journal and the logs are in {folder}")
    shutil.rmtree(folder)
    print(f"seed {seed} passed: {summary}; no overlap, rising tokens, and a leader at the end")


main()
