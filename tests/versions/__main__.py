"""Runs tests with the lowest dependencies and with the newest Python: `python -m versions [NAME]`.

Each has an environment of its own, inside `.venv`.
"""

import subprocess
import sys
import tomllib

from support.building import ROOT

from tenure.sandbox import binaries

NEWEST = "python 3.15.*"
# What the tests themselves import. pip chooses releases that suit the others.
TOOLS = [
    "hypothesis",
    "kubernetes",
    "mypy",
    "psycopg[binary]",
    "pydantic",
    "pytest",
    "pytest-asyncio",
    "pytest-timeout",
    "pytest-xdist",
]
# Every dependency is used by one of these.
TESTS = [
    "tests/unit",
    "tests/cluster/kube",
    "tests/cluster/testing",
    "tests/cluster/runtime/test_schedules.py",
    "tests/cluster/runtime/test_webhooks.py",
    "tests/cluster/catalog/test_brokers.py",
]


def lowest():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return sys.executable, [each.replace(">=", "==") for group in groups for each in group]


def newest():
    return binaries.install(NEWEST) / "python", []


def run(name):
    python, pins = {"lowest": lowest, "newest": newest}[name]()
    own = (folder := ROOT / ".venv" / name) / "bin" / "python"
    print(f"The {name} versions:", flush=True)
    for argv in (
        [python, "-m", "venv", folder],
        [own, "-m", "pip", "install", "-qq", *pins, *TOOLS, "-e", ".[sandbox,broker]"],
        [own, "-m", "pytest", "-q", "-n4", "--dist=loadfile", "-m", "not full", *TESTS],
    ):
        if status := subprocess.run(argv, cwd=ROOT).returncode:
            return status
    return 0


sys.exit(max(map(run, sys.argv[1:] or ["lowest", "newest"])))
