"""The catalog as a built-in controller: its flags, its wiring, and what it needs installed."""

import argparse
from collections.abc import AsyncIterator
from contextlib import aclosing

from tenure import Context, Manager, TenureError
from tenure.catalog.api import kinds
from tenure.durations import seconds
from tenure.kube.resources import CRDS, Object
from tenure.kube.rights import rule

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


def rules() -> list[Object]:
    brokers = [family.brokers.plural for family in kinds.FAMILIES]
    entries = [each.plural for family in kinds.FAMILIES for each in (family.classes, family.plans)]
    brokered = [kinds.INSTANCES.plural, kinds.BINDINGS.plural]
    return [
        rule(kinds.GROUP, brokers, "get list watch patch"),
        rule(kinds.GROUP, entries, "get list watch create update patch delete"),
        # The manager deletes instances and bindings whose namespace was forced away.
        rule(kinds.GROUP, brokered, "get list watch patch delete"),
        rule(
            kinds.GROUP,
            [f"{each}/status" for each in (*brokers, *entries, *brokered)],
            "update patch",
        ),
        # Some clusters, such as OpenShift, ask for this right to set blockOwnerDeletion on a child.
        rule(
            kinds.GROUP,
            [f"{each}/finalizers" for each in (*brokers, kinds.BINDINGS.plural)],
            "update",
        ),
        # The deletion of a CRD deletes its objects, which nobody has asked to deprovision.
        rule(CRDS.group, [CRDS.plural], "get")
        | {"resourceNames": [f"{each}.{kinds.GROUP}" for each in (*brokers, *entries, *brokered)]},
        rule("", ["secrets"], "get list watch create update patch delete"),
        rule("", ["namespaces"], "get list watch"),
        rule("", ["events"], "create"),
    ]


def crds() -> list[Object]:
    from tenure.catalog.api.crds import definitions

    return definitions()


def extras(namespace: str, account: str) -> list[Object]:
    from tenure.catalog.api.policies import policies

    return policies(namespace, account)
