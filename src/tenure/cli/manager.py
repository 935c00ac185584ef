"""Run the built-in controllers. Start it on every master: only the leader acts."""

import argparse

from tenure.controllers import add_controller_flags, build
from tenure.election.flags import add_election_flags
from tenure.runtime.manager import run_from_flags


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example:\n  tenure manager --controllers=catalog --listen :8080"
    add_controller_flags(parser)
    add_election_flags(parser)


def execute(args: argparse.Namespace) -> int:
    return run_from_flags(build(args), args)
