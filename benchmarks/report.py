"""Statistics, tables and the machine's description. Results are Markdown, ready for the docs."""

import os
import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import psutil


def hardware() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}; load average {os.getloadavg()[0]:.2f} at the start"
    )


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if abs(seconds) >= 1 else f"{seconds * 1000:.1f} ms"


def median_and_worst(seconds: Sequence[float]) -> list[str]:
    return [duration(median(seconds)), duration(max(seconds))]


def ratio(theirs: Sequence[float], ours: Sequence[float]) -> str:
    """How many times our median goes into theirs."""
    times = median(theirs) / median(ours)
    return f"{times:,.0f}" if times >= 10 else f"{times:.1f}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def progress(message: str) -> None:
    print(f"... {message}", file=sys.stderr, flush=True)
