"""Write a project with an operator, its tests, a pyproject.toml and a Containerfile.

The project has its own copy of this Tenure, as a wheel. No file is ever overwritten.
"""

import argparse
import shlex
from pathlib import Path

from tenure.scaffold.project import write_project
from tenure.text import printable

NEXT = """Wrote a project. To test it:
  cd {}
  python3 -m venv .venv && . .venv/bin/activate
  pip install -e '.[test]'
  pytest"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example:\n  tenure new my-operator"
    parser.add_argument("name", metavar="NAME", type=Path, help="the project's folder and name")


def execute(args: argparse.Namespace) -> int:
    write_project(args.name)
    print(NEXT.format(printable(shlex.quote(str(args.name)))))
    return 0
