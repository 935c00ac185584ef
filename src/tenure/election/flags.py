"""The election's command-line flags, the same for every command that campaigns."""

import argparse
import os
import socket

from tenure.durations import seconds
from tenure.election.core.layout import bucket_name, check_shards
from tenure.election.core.timings import PRESETS, choose_timings
from tenure.election.lock.formats import KINDS
from tenure.election.settings import (
    PodLabel,
    Settings,
    check_kind,
    new_holder,
    split_label,
    split_lock,
)
from tenure.errors import TenureError
from tenure.kube.config import Config
from tenure.log import LEVELS

ON_LOSS = ("rejoin", "exit")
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
        help="wait one lease before leading a new lock, in case it was just deleted",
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
    add("--state-dir", metavar="DIR", help="a local folder that lets a restart lead at once")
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


class ElectionFlags:
    """The election's flags, checked in full before any credentials are read.

    `Manager.run` passes its keyword options here too, under the names that the parser gives them.
    """

    def __init__(self, args: argparse.Namespace, default_lock: str | None = None) -> None:
        self._args = args
        # The namespace is None where the credentials decide it.
        self.lock = self._namespace, self._name = _choose_lock(args, default_lock)
        check_kind(args.lock_kind)
        if args.on_loss not in ON_LOSS:
            raise TenureError(f"on_loss cannot be {args.on_loss!r}; choose rejoin or exit")
        self._timings = choose_timings(
            args.preset, args.lease_duration, args.renew_deadline, args.retry_period
        )
        self.grace = seconds(args.grace, "grace period")
        self._holder = new_holder(args.identity)
        if args.state_dir == "":
            raise TenureError("--state-dir is empty; name a folder, or leave the flag out")
        if args.label_pod and not args.leader_elect:
            raise TenureError("--label-pod needs an election; drop it or --leader-elect=false")
        self._label = None if args.label_pod is None else split_label(args.label_pod)

    def shards(self, in_code: int) -> int:
        """How many buckets a manager has. With no election, one replica does everything."""
        given = vars(self._args).get("shards")
        shards = in_code if given is None else check_shards(given)
        if shards > 1 and self._args.lock_kind != "leases":
            raise TenureError("shards need --lock-kind leases; move the lock to a Lease first")
        if shards > 1:
            split_lock(bucket_name(self._name, shards - 1))
        return shards if self._args.leader_elect else 1

    def settings(self, config: Config | None) -> Settings:
        args = self._args
        namespace = self._namespace or (config.namespace if config else "default")
        label = None
        if self._label:
            home = config.namespace if config and config.in_cluster else namespace
            pod = os.environ.get("POD_NAME") or args.identity or socket.gethostname()
            label = PodLabel(*self._label, os.environ.get("POD_NAMESPACE") or home, pod)
        return Settings(
            namespace,
            self._name,
            self._timings,
            self._holder,
            kind=args.lock_kind,
            wait_after_create=args.wait_after_create,
            state_dir=args.state_dir and os.fspath(args.state_dir),
            pod_label=label,
        )


def _choose_lock(args: argparse.Namespace, default: str | None) -> tuple[str | None, str]:
    lock = default if args.lock is None else args.lock
    halves = (None, None) if lock is None else split_lock(lock)
    spelt = [vars(args).get(f"leader_elect_resource_{half}") for half in ("namespace", "name")]
    if args.lock and any(a and b and a != b for a, b in zip(halves, spelt, strict=True)):
        raise TenureError("--lock and --leader-elect-resource-* name different locks; keep one")
    namespace, name = spelt[0] or halves[0], spelt[1] or halves[1]
    if not name and args.leader_elect:
        raise TenureError("no lock was named; give --lock NS/NAME, the same on every replica")
    return split_lock("/".join(filter(None, [namespace, name or "none"])))
