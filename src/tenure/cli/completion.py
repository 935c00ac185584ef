"""Print a script that completes tenure's commands and flags."""

import argparse

import shtab

from tenure.cli import COMMANDS, build_parser


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example:\n  source <(tenure completion bash)"
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)


def execute(args: argparse.Namespace) -> int:
    print(shtab.complete(build_parser(list(COMMANDS)), args.shell))
    return 0
