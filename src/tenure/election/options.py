"""What a replica is told about its election, whether by flags or by keyword arguments."""

import argparse
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

from tenure.durations import Duration, seconds
from tenure.election.core.timings import Timings, choose_timings
from tenure.election.settings import (
    PodLabel,
    Settings,
    check_kind,
    default_scope,
    new_holder,
    peer_address,
    split_label,
    split_lock,
)
from tenure.errors import TenureError
from tenure.kube.config import Config, load_config

ON_LOSS = ("rejoin", "exit")


@dataclass(frozen=True, kw_only=True)
class ElectionOptions:
    """The values of the election's flags. They are checked before any credentials are read."""

    lock: str
    lock_kind: str = "leases"
    identity: str | None = None
    preset: str = "kubernetes"
    lease_duration: Duration | None = None
    renew_deadline: Duration | None = None
    retry_period: Duration | None = None
    wait_after_create: bool = False
    grace: Duration = "25s"
    on_loss: str = "rejoin"
    state_dir: str | os.PathLike[str] | None = None
    label_pod: str | None = None
    leader_elect: bool = True
    listen: str | None = None
    peer_listen: str | None = None
    kubeconfig: str | os.PathLike[str] | None = None
    context: str | None = None
    servers: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name, value in (
            (f.name, getattr(self, f.name)) for f in fields(self) if _is_text(f.type)
        ):
            if not isinstance(value, str | None):
                raise TenureError(f"{name} cannot be {value!r}; give {name} as a string")
        if not isinstance(self.leader_elect, bool):
            raise TenureError(f"leader_elect cannot be {self.leader_elect!r}; give True or False")
        check_kind(self.lock_kind)
        if self.on_loss not in ON_LOSS:
            raise TenureError(f"on_loss cannot be {self.on_loss!r}; choose rejoin or exit")
        if self.state_dir == "":
            raise TenureError("--state-dir is empty; name a folder, or leave the flag out")
        if self.label_pod and not self.leader_elect:
            raise TenureError("--label-pod needs an election; drop it or --leader-elect=false")
        seconds(self.grace, "grace period")
        self.settings(None)

    @classmethod
    def from_flags(cls, args: argparse.Namespace, **defaults: object) -> Self:
        """`defaults` stand in for the flags that were not given."""
        given = {each.name: vars(args).get(each.name) for each in fields(cls)}
        given |= {"servers": args.server, "lock": _choose_lock(args, defaults.get("lock"))}
        return cls(**defaults | {k: v for k, v in given.items() if v is not None})  # type: ignore[arg-type]

    @property
    def timings(self) -> Timings:
        return choose_timings(
            self.preset, self.lease_duration, self.renew_deadline, self.retry_period
        )

    @property
    def grace_seconds(self) -> float:
        return seconds(self.grace, "grace period")

    def config(self) -> Config:
        return load_config(self.kubeconfig, self.context, self.servers)

    def settings(self, config: Config | None) -> Settings:
        """Return the settings of a new candidate. `config` supplies a namespace that is missing."""
        named, name = split_lock(self.lock)
        namespace, label = named or (config.namespace if config else "default"), None
        if self.label_pod is not None:
            home = config.namespace if config and config.in_cluster else namespace
            pod = os.environ.get("POD_NAME") or self.identity or socket.gethostname()
            key, value = split_label(self.label_pod)
            label = PodLabel(key, value, os.environ.get("POD_NAMESPACE") or home, pod)
        return Settings(
            namespace,
            name,
            self.timings,
            new_holder(self.identity),
            kind=self.lock_kind,
            wait_after_create=self.wait_after_create,
            state_dir=os.fspath(self.state_dir) if self.state_dir else None,
            pod_label=label,
            bare=not named,
            scope=default_scope(named, in_cluster=bool(config and config.in_cluster)),
            peer_listen=peer_address(self.peer_listen),
        )


def _is_text(annotation: object) -> bool:
    return annotation in (str, str | None)


def _choose_lock(args: argparse.Namespace, default: object) -> str:
    lock = default if args.lock is None else args.lock
    halves = (None, None) if lock is None else split_lock(str(lock))
    spelt = args.leader_elect_resource_namespace, args.leader_elect_resource_name
    if args.lock and any(a and b and a != b for a, b in zip(halves, spelt, strict=True)):
        raise TenureError("--lock and --leader-elect-resource-* name different locks; keep one")
    namespace, name = spelt[0] or halves[0], spelt[1] or halves[1]
    if not name and args.leader_elect:
        raise TenureError("no lock was named; give --lock NS/NAME, the same on every replica")
    return "/".join(filter(None, [namespace, name or "none"]))
