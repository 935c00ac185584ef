"""Connecting a one-off command to the cluster that its flags name."""

import argparse

from tenure.kube.client import Client
from tenure.kube.config import load_config


def connect(args: argparse.Namespace) -> Client:
    return Client(load_config(args.kubeconfig, args.context, args.server), deprecations=False)
