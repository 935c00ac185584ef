"""`-n` and `-A`, for the commands that cover the whole cluster by default."""

import argparse

from tenure.election.settings import check_namespace


def add_namespace_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("-n", "--namespace", metavar="NS", type=check_namespace, help="only this namespace")
    add("-A", "--all-namespaces", action="store_true", help="the whole cluster (the default)")
