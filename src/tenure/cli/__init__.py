"""The `tenure` command.

Each command is a module here with `configure(parser)` and `execute(args) -> exit status`. Only the
chosen one is imported, so that a standby does not carry the others in memory.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from tenure.commandline import Parser, exit_status

COMMANDS = {
    "new": "write a new operator's project, with its tests",
    "run": "run a command on exactly one replica at a time",
    "handover": "move leadership to another replica",
    "manager": "run the built-in controllers",
    "manifests": "print what a cluster needs in order to run the manager",
    "catalog": "browse the service catalog, and order from it",
    "deploy": "carry out one rollout, in a deployer pod",
    "rollout": "follow, pause, resume or undo a DeploymentConfig's rollouts",
    "leaders": "show who leads each election",
    "history": "show who led when, and why it changed",
    "doctor": "find faulty elections, and what would stop an upgrade",
    "namespace": "explain why a namespace will not go",
    "orphans": "find and repair objects whose namespace is gone",
    "migrate": "rewrite stored objects in the current version and key",
    "completion": "print a shell completion script",
    "sandbox": "start, inspect or stop a real local control plane",
}


class ShowVersion(argparse.Action):
    """The `--version` flag. It looks the version up only when used, since that import is slow."""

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


@contextmanager
def _no_system_authorities() -> Iterator[None]:
    """Hide the system's CA certificates while aiohttp is imported.

    The import parses them twice, which takes a quarter of a command's start. aiohttp's default TLS
    context then trusts nothing, so every request that Tenure makes brings its own context.
    """
    chosen = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        yield
    finally:
        del os.environ["SSL_CERT_FILE"]
        if chosen is not None:
            os.environ["SSL_CERT_FILE"] = chosen


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv

    def command() -> int:
        with _no_system_authorities():
            parser = build_parser(argv[:1])
        args = parser.parse_args(argv or ["--help"])
        return int(args.execute(args))

    return exit_status(command)


def openshift_deploy() -> int:
    """`tenure deploy`, under the name by which OpenShift's custom strategies call it."""
    return main(["deploy", *sys.argv[1:]])
