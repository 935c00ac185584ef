import argparse
import importlib
import signal
import sys

from benchmarks import BENCHMARKS, COST_PARTS
from benchmarks.report import hardware
from tenure.errors import TenureError


def part(text: str) -> tuple[str, int]:
    name, _, size = text.partition("=")
    if name not in COST_PARTS:
        choice = ", ".join(COST_PARTS)
        raise argparse.ArgumentTypeError(f"there is no part {name!r}; choose from {choice}")
    if size and not (size.isdecimal() and int(size)):
        raise argparse.ArgumentTypeError(f"the size of {name} must be a whole number from 1")
    return name, int(size or COST_PARTS[name])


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
    parser.add_argument(
        "--part",
        type=part,
        action="append",
        metavar="PART[=SIZE]",
        help="run only this part of cost; repeatable (default: "
        f"{', '.join(f'{name}={size}' for name, size in COST_PARTS.items())})",
    )
    args = parser.parse_args()
    if args.part and args.names != ["cost"]:
        parser.error("only cost has parts; name that benchmark alone")
    options = {"sizes": dict(args.part)} if args.part else {}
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
            benchmark.run(args.trials or benchmark.TRIALS, **options)
    except TenureError as error:
        print(f"benchmarks: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


sys.exit(main())
