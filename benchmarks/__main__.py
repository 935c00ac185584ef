import argparse
import importlib
import signal
import sys

from benchmarks import BENCHMARKS
from benchmarks.report import hardware
from tenure.errors import TenureError


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Measure Tenure beside its peers."
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)} (default: all)"
    )
    parser.add_argument(
        "--trials", type=int, metavar="N", help="trials a figure (default: the benchmark's own)"
    )
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(BENCHMARKS)}")
    if args.trials is not None and args.trials < 1:
        parser.error("--trials must be at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(hardware(), flush=True)
    try:
        for name in args.names or BENCHMARKS:
            benchmark = importlib.import_module(f"benchmarks.{name}")
            print(f"\n## {name}: {benchmark.__doc__.splitlines()[0]}\n", flush=True)
            benchmark.run(args.trials or benchmark.TRIALS)
    except TenureError as error:
        print(f"benchmarks: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


sys.exit(main())
