"""Check the deputies' rules with Spin, and that breaking any one of them gives two leaders."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support.debian import program

MODEL = Path(__file__).with_name("deputies.pml")
BREAKAGES = re.findall(r"#define ([A-Z_]+) (\d)\n", MODEL.read_text().partition("/* In ticks")[0])


def search(number):
    """Return whether some state has two leaders, and how many states were visited."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(MODEL, folder)
        options = {"cwd": folder, "check": True, "stdout": subprocess.PIPE, "text": True}
        subprocess.run([program("spin"), f"-DBROKEN={number}", "-a", MODEL.name], **options)
        subprocess.run(["cc", "-O1", "-w", "-DSAFETY", "-o", "pan", "pan.c"], **options)
        report = subprocess.run(["./pan", "-m1000000", "-w25"], **options).stdout
    violated = "assertion violated  !(working)" in report
    if not violated and ("errors: 0" not in report or re.search("too small|not completed", report)):
        sys.exit(report)
    return violated, int(float(re.search(r"(\S+) states, stored", report)[1]))


def main():
    failed = False
    for name, number in BREAKAGES:
        violated, states = search(number)
        what = f"with {name}" if int(number) else "by the rules"
        print(f"{what}: {'two leaders' if violated else 'one at a time'}, in {states:,} states")
        failed |= violated != bool(int(number))
    return failed


if __name__ == "__main__":
    sys.exit(main())
