"""The election's command-line flags, the same for every command that campaigns."""

import argparse

from tenure.election.core.layout import check_shards
from tenure.election.core.timings import PRESETS
from tenure.election.lock.formats import KINDS
from tenure.election.options import ON_LOSS
from tenure.log import LEVELS

TRUTH = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cluster")
    group.add_argument("--kubeconfig", metavar="FILE", help="default: as kubectl finds it")
    group.add_argument("--context", metavar="NAME", help="default: the current context")
    group.add_argument(
        "--server",
        action="append",
        metavar="URL",
        help="an API server to use in place of the kubeconfig's; repeat it for each master",
    )


def add_election_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("election").add_argument
    add("--lock", metavar="NS/NAME", help="the lock that the replicas share")
    add("--leader-elect-resource-namespace", metavar="NS", help="the first half of --lock")
    add("--leader-elect-resource-name", metavar="NAME", help="the second half of --lock")
    add(
        "--lock-kind",
        "--leader-elect-resource-lock",
        choices=KINDS,
        default="leases",
        metavar="KIND",
        help=f"{', '.join(KINDS)} (default: leases)",
    )
    add("--identity", metavar="NAME", help="this replica's name (default: the host name)")
    add(
        "--preset",
        choices=PRESETS,
        default="kubernetes",
        help=", ".join(
            f"{name} is {each.lease:g}s/{each.renew:g}s/{each.retry:g}s"
            for name, each in PRESETS.items()
        )
        + " (default: kubernetes)",
    )
    for flag, meaning in {
        "lease-duration": "how long a standby waits for a silent leader",
        "renew-deadline": "how long a leader carries on without a renewal",
        "retry-period": "the time between renewals",
    }.items():
        add(f"--{flag}", f"--leader-elect-{flag}", metavar="DURATION", help=meaning)
    add(
        "--wait-after-create",
        action="store_true",
        help="wait one lease before leading a new lock, even if its past shows no leader",
    )
    add(
        "--grace",
        metavar="DURATION",
        default="25s",
        help="how long the work may drain before it is ended (default: 25s)",
    )
    add(
        "--on-loss",
        choices=ON_LOSS,
        default="rejoin",
        help="after a lost term, stand by again (the default) or exit with status 1",
    )
    add(
        "--peer-listen",
        metavar="HOST:PORT",
        help="send heartbeats on this UDP port, or 0 for any, to replace a vanished leader in 2s",
    )
    add("--state-dir", metavar="DIR", help="a local folder that lets a restart skip the lease")
    add("--label-pod", metavar="KEY=VALUE", help="keep this label on the leader's pod alone")
    add(
        "--leader-elect",
        nargs="?",
        type=boolean,
        const=True,
        default=True,
        metavar="BOOL",
        help="false runs alone, with no lock (default: true)",
    )
    add = parser.add_argument_group("status").add_argument
    add("--listen", metavar="HOST:PORT", help="serve /healthz, /readyz, /leader and /metrics")
    add("--log-format", choices=("text", "json"), default="text", help="default: text")
    add("--log-level", choices=LEVELS, type=str.lower, help="default: info")
    add_cluster_flags(parser)


def add_shards_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shards",
        metavar="N",
        type=check_shards,
        help="share the objects among all replicas, in this many buckets; 1 for no sharding",
    )


def boolean(text: str) -> bool:
    if text.lower() not in TRUTH:
        raise argparse.ArgumentTypeError(f"give true or false, not {text!r}")
    return TRUTH[text.lower()]
