"""The cluster and the namespaces that the flags of a one-off command select."""

import argparse

from tenure.election.settings import check_namespace
from tenure.kube.client import Client
from tenure.kube.config import load_config


def connect(args: argparse.Namespace) -> Client:
    return Client(load_config(args.kubeconfig, args.context, args.server), deprecations=False)


def add_namespace_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("-n", "--namespace", metavar="NS", type=check_namespace, help="only this namespace")
    add("-A", "--all-namespaces", action="store_true", help="the whole cluster (the default)")
