"""The catalog as a built-in controller: its flags, its wiring, and what it needs installed."""

import argparse
from collections.abc import AsyncIterator
from contextlib import aclosing

from tenure import Context, Manager, TenureError
from tenure.catalog.api import kinds
from tenure.durations import seconds
from tenure.kube.resources import CRDS, Object

DURATIONS = {
    "broker-timeout": ("60s", "how long a broker has to answer"),
    "broker-retry": ("1s", "the first wait between calls; it doubles, to a minute"),
    "operation-timeout": ("168h", "when to give up on provisioning, updating or binding"),
    "check-interval": ("15m", "how often to ask a broker whether it still has an instance"),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("catalog").add_argument
    for flag, (default, meaning) in DURATIONS.items():
        add(
            f"--{flag}", metavar="DURATION", default=default, help=f"{meaning} (default: {default})"
        )
    add(
        "--allow-local-brokers",
        action="store_true",
        help="let namespaced brokers use loopback and link-local addresses",
    )
    add("--cluster-id", metavar="ID", help="as brokers know it (default: kube-system's uid)")


def _duration(args: argparse.Namespace, flag: str) -> float:
    value = seconds(
        getattr(args, flag.replace("-", "_")), flag.replace("-", " "), longest_hours=24 * 365
    )
    if not value:
        raise TenureError(f"--{flag} must be positive; the default is {DURATIONS[flag][0]}")
    return value


def manager_flags(args: argparse.Namespace) -> list[str]:
    flags = ["--allow-local-brokers"] if args.allow_local_brokers else []
    flags += [f"--cluster-id={args.cluster_id}"] if args.cluster_id else []
    for flag, (default, _) in DURATIONS.items():
        if _duration(args, flag) and (value := getattr(args, flag.replace("-", "_"))) != default:
            flags.append(f"--{flag}={value}")
    return flags


def install(manager: Manager, args: argparse.Namespace) -> None:
    from tenure.catalog.api.crds import definitions
    from tenure.catalog.brokers import controller as brokers
    from tenure.catalog.osb.client import OsbClient
    from tenure.catalog.provisioning import bindings, instances
    from tenure.catalog.shared.catalog import Catalog, Options

    timeout, retry, patience, checks = (_duration(args, flag) for flag in DURATIONS)
    options = Options(retry, patience, args.allow_local_brokers, args.cluster_id, checks)
    catalog = Catalog(manager, options)

    @manager.lifespan
    async def connect_to_brokers(_: Context) -> AsyncIterator[None]:
        async with aclosing(OsbClient(timeout)) as catalog.osb:
            yield

    for controller in (brokers, instances, bindings):
        controller.install(manager, catalog)
    manager.include(*definitions())
    _declare_rights(manager)


def _declare_rights(manager: Manager) -> None:
    """Declare what the catalog needs beyond reading its caches."""
    brokers = [family.brokers for family in kinds.FAMILIES]
    entries = [each for family in kinds.FAMILIES for each in (family.classes, family.plans)]
    brokered = [kinds.INSTANCES, kinds.BINDINGS]
    for resource in entries:
        manager.needs(resource.name, "create update patch delete")
    for resource in brokered:
        # The manager deletes instances and bindings whose namespace was forced away.
        manager.needs(resource.name, "patch delete")
    for resource in (everything := [*brokers, *entries, *brokered]):
        manager.needs(f"{resource.name}/status", "update patch")
    for resource in (*brokers, kinds.BINDINGS):
        # Some clusters, such as OpenShift, ask for this right to set blockOwnerDeletion on a child.
        manager.needs(f"{resource.name}/finalizers", "update")
    # The deletion of a CRD deletes its objects, which nobody has asked to deprovision.
    manager.needs(CRDS.name, "get", names=[resource.name for resource in everything])
    manager.needs("secrets", "create update patch delete")


def extras(namespace: str, account: str) -> list[Object]:
    from tenure.catalog.api.policies import policies

    return policies(namespace, account)
