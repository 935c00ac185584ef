"""The catalog as a built-in controller: its flags, its wiring, and what it needs installed."""

import argparse
import ipaddress
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial

from tenure import Context, Kube, Manager, NotServed, Object, TenureError
from tenure.catalog.api import kinds
from tenure.catalog.osb.addresses import Network
from tenure.durations import seconds
from tenure.kube.retry import Retry
from tenure.manifests.access import RBAC, Grant, bound_role
from tenure.manifests.objects import POLICY_KINDS, manifest
from tenure.manifests.users import role_name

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
        help="let namespaced brokers use any address, in the cluster and on the manager's node too",
    )
    add(
        "--allow-broker-network",
        metavar="CIDR",
        type=_network,
        action="append",
        default=[],
        help="let namespaced brokers use this private network too; repeatable",
    )
    add(
        "--trust-all-users",
        action="store_true",
        help="start without the admission policies, so that any user can have any Secret sent out",
    )
    add("--cluster-id", metavar="ID", help="as brokers know it (default: kube-system's uid)")


def _network(text: str) -> Network:
    try:
        return ipaddress.ip_network(text)
    except ValueError:
        raise TenureError(f"{text[:60]!r} is not a network; give one such as 10.8.0.0/16") from None


def _duration(args: argparse.Namespace, flag: str) -> float:
    value = seconds(
        getattr(args, flag.replace("-", "_")), flag.replace("-", " "), longest_hours=24 * 365
    )
    if not value:
        raise TenureError(f"--{flag} must be positive; the default is {DURATIONS[flag][0]}")
    return value


def manager_flags(args: argparse.Namespace) -> list[str]:
    flags = ["--allow-local-brokers"] if args.allow_local_brokers else []
    flags += ["--trust-all-users"] if args.trust_all_users else []
    flags += [f"--allow-broker-network={each}" for each in args.allow_broker_network]
    flags += [f"--cluster-id={args.cluster_id}"] if args.cluster_id else []
    for flag, (default, _) in DURATIONS.items():
        if _duration(args, flag) and (value := getattr(args, flag.replace("-", "_"))) != default:
            flags.append(f"--{flag}={value}")
    return flags


def install(manager: Manager, args: argparse.Namespace) -> None:
    from tenure.catalog.brokers import controller as brokers
    from tenure.catalog.definitions.crds import definitions
    from tenure.catalog.definitions.policies import policies
    from tenure.catalog.osb.client import OsbClient
    from tenure.catalog.provisioning import bindings, instances
    from tenure.catalog.shared.catalog import Catalog, Options

    timeout, retry, patience, checks = (_duration(args, flag) for flag in DURATIONS)
    options = Options(retry, patience, args.allow_local_brokers, args.cluster_id, checks)
    catalog, guards = Catalog(manager, options), policies()

    @manager.lifespan
    async def connect_to_brokers(ctx: Context) -> AsyncIterator[None]:
        if not args.trust_all_users:
            await _require(ctx.kube, guards)
        async with aclosing(OsbClient(timeout, args.allow_broker_network)) as catalog.osb:
            yield

    for controller in (brokers, instances, bindings):
        controller.install(manager, catalog)
    manager.include(*definitions(), *guards)
    _declare_rights(manager)


async def _require(kube: Kube, guards: list[Object]) -> None:
    """Refuse to start without the policies: `kubectl apply` goes on past those that it fails on."""
    for kind, resource in POLICY_KINDS.items():
        try:
            stored = await Retry.STARTING.run(partial(kube.list, resource))
        except NotServed:
            stored = []
        wanted = {each["metadata"]["name"] for each in guards if each["kind"] == kind}
        if missing := wanted - {each["metadata"]["name"] for each in stored}:
            raise TenureError(
                f"the {kind} {min(missing)} is missing, so a user could have other people's "
                "Secrets sent to a broker; apply tenure manifests, with or without --crds, on "
                "Kubernetes 1.30 or later"
            )


def _declare_rights(manager: Manager) -> None:
    """Declare what the catalog needs beyond reading its caches."""
    from tenure.catalog.shared import reach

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
    manager.needs(kinds.CRDS, "get", names=[resource.name for resource in everything])
    manager.needs("secrets", "create update patch delete")
    # These show which addresses a namespaced broker may have.
    for name in (reach.SERVICES, reach.SLICES, reach.SERVICE_RANGES, reach.NODES):
        manager.needs(name, "list")
    for name in POLICY_KINDS.values():
        manager.needs(name, "list")


def extras(namespace: str, account: str) -> list[Object]:
    # The manager writes the marks of a restored object, for which a policy asks this verb.
    brokered = (kinds.INSTANCES, kinds.BINDINGS)
    grants = [Grant(None, kinds.GROUP, each.plural, ("adopt",)) for each in brokered]
    objects = bound_role(namespace, account, None, f"{account}:{namespace}:adopt", grants)
    # No namespace's role reaches what the cluster offers, and whoever orders must see that.
    everybody = [{"apiGroup": RBAC, "kind": "Group", "name": "system:authenticated"}]
    for offer in (kinds.CLUSTER.classes, kinds.CLUSTER.plans):
        role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role_name(offer.name, "viewer")}
        kind = (f"{RBAC}/v1", "ClusterRoleBinding")
        objects.append(
            manifest(account, *kind, None, role["name"], roleRef=role, subjects=everybody)
        )
    return objects
