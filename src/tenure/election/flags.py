"""The election's command-line flags, the same for every command that campaigns."""

import argparse

from tenure.election.settings import Settings, new_holder, split_lock
from tenure.election.timings import PRESETS, choose_timings
from tenure.kube.config import Config, load_config


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cluster")
    group.add_argument("--kubeconfig", metavar="FILE", help="default: as kubectl finds it")
    group.add_argument("--context", metavar="NAME", help="default: the current context")


def add_election_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("election").add_argument
    add("--lock", metavar="NS/NAME", required=True, help="the lock that the replicas share")
    add("--identity", metavar="NAME", help="this replica's name (default: the host name)")
    add(
        "--preset",
        choices=PRESETS,
        default="kubernetes",
        help="timings: 15s/10s/2s (the default), 137s/107s/26s or 270s/240s/60s",
    )
    for flag, meaning in {
        "lease-duration": "how long a standby waits for a silent leader",
        "renew-deadline": "how long a leader carries on without a renewal",
        "retry-period": "the time between renewals",
    }.items():
        add(f"--{flag}", metavar="DURATION", help=meaning)
    add(
        "--wait-after-create",
        action="store_true",
        help="wait one lease before leading a new lock, in case it was just deleted",
    )
    add = parser.add_argument_group("status").add_argument
    add("--listen", metavar="HOST:PORT", help="serve /healthz, /readyz, /leader and /metrics")
    add("--log-format", choices=("text", "json"), default="text", help="default: text")
    add_cluster_flags(parser)


def read_election_flags(args: argparse.Namespace) -> tuple[Config, Settings]:
    namespace, name = split_lock(args.lock)
    timings = choose_timings(
        args.preset, args.lease_duration, args.renew_deadline, args.retry_period
    )
    holder = new_holder(args.identity)
    config = load_config(args.kubeconfig, args.context)
    return config, Settings(
        namespace or config.namespace,
        name,
        timings,
        holder,
        wait_after_create=args.wait_after_create,
    )
