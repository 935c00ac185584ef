"""The `tenure` command.

Each command is a module here with `configure(parser)` and `execute(args) -> exit status`. Only the
chosen one is imported, so that a standby does not carry the others in memory.
"""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from tenure.errors import TenureError
from tenure.text import printable

COMMANDS = {
    "run": "run a command on exactly one replica at a time",
    "handover": "move leadership to another replica",
    "leaders": "show who leads each election",
    "history": "show who led when, and why it changed",
    "doctor": "find what is wrong with the elections, and how to fix it",
    "completion": "print a shell completion script",
    "sandbox": "start, inspect or stop a real local control plane",
}


class Parser(argparse.ArgumentParser):
    """Reports a usage error in one line, and keeps the line breaks of examples."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later release adds a flag.
        options.update(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter)
        super().__init__(**options)

    def error(self, message: str) -> NoReturn:
        raise TenureError(f"{message}; see '{self.prog} --help'")


class ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version

        print("tenure", version("tenure"))
        parser.exit()


def build_parser(load: Sequence[str]) -> Parser:
    """Return the parser, with the flags of the commands named in `load`."""
    parser = Parser(
        prog="tenure",
        description="High availability for Kubernetes control planes.",
        epilog="example:\n  tenure run --lock billing/invoicer -- python invoicer.py",
    )
    parser.add_argument("--version", action=ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if name in load:
            module = importlib.import_module(f"tenure.cli.{name}")
            command.description = module.__doc__
            command.set_defaults(execute=module.execute)
            module.configure(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if os.getpid() == 1:
        # A container's first process would ignore SIGTERM until its command sets a handler.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        args = build_parser(argv[:1]).parse_args(argv or ["--help"])
        status: int = args.execute(args)
        sys.stdout.flush()
    except TenureError as error:
        print(f"tenure: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes standard output again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
