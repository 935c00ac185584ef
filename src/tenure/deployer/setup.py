"""The deployer as a built-in controller: its flags, its wiring, and what it needs installed."""

import argparse
from collections.abc import AsyncIterator

from tenure import Context, Kube, Manager, Object, TenureError
from tenure.deployer.controller import Deployer
from tenure.deployer.crd import definition
from tenure.deployer.names import CONFIGS, CONTROLLERS
from tenure.deployer.objects import Options
from tenure.kube.retry import Retry
from tenure.kube.rights import rule
from tenure.log import log

API_SERVICES = "apiservices.apiregistration.k8s.io"
API_SERVICE = f"{CONFIGS.version}.{CONFIGS.group}"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("deployer").add_argument
    add("--deployer-image", metavar="IMAGE", help="Tenure's image, for deployer pods")
    add(
        "--legacy-master-env",
        action="store_true",
        help="deprecated: give deployer pods OPENSHIFT_MASTER and KUBERNETES_MASTER",
    )


def manager_flags(args: argparse.Namespace) -> list[str]:
    legacy = ["--legacy-master-env"] if args.legacy_master_env else []
    return [f"--deployer-image={args.deployer_image}", *legacy]


def install(manager: Manager, args: argparse.Namespace) -> None:
    if not (args.deployer_image or "").strip():
        raise TenureError("the deployer needs an image for its pods; give --deployer-image")

    @manager.lifespan
    async def check_cluster(ctx: Context) -> AsyncIterator[None]:
        await _refuse_openshift(ctx.kube)
        if args.legacy_master_env:
            log.warning(
                "--legacy-master-env is deprecated: custom deployers should read "
                "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT"
            )
        yield

    Deployer(manager, Options(args.deployer_image, args.legacy_master_env))
    manager.include(definition())
    manager.needs(CONFIGS.name, "update patch")
    manager.needs(CONTROLLERS.name, "create patch delete")
    manager.needs("pods", "create delete")
    manager.needs(API_SERVICES, "get", names=[API_SERVICE])


async def _refuse_openshift(kube: Kube) -> None:
    """Refuse to start if OpenShift's own API serves DeploymentConfigs.

    A CRD's APIService is local, while OpenShift's names a Service even when that Service is down.
    """
    service = await Retry.STARTING.run(lambda: kube.get(f"{API_SERVICES}/v1", API_SERVICE))
    if service and service["spec"].get("service"):
        raise TenureError(
            "OpenShift's own API serves DeploymentConfigs here, and two controllers would "
            "fight over them; remove deployer from --controllers"
        )


def extras(namespace: str, account: str) -> list[Object]:
    """The role of a deployer pod, for each namespace to bind. Custom strategies use all of it."""
    rules = [
        rule("", [CONTROLLERS.plural], "get list watch update patch"),
        rule("", [f"{CONTROLLERS.plural}/scale"], "get update patch"),
        rule("", ["pods"], "get list watch create"),
        rule("", ["pods/log"], "get"),
        rule("", ["events"], "list create"),
    ]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    return [role | {"metadata": {"name": "tenure-deployer"}, "rules": rules}]
