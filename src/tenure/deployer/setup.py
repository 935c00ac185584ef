"""The deployer as a built-in controller: its flags, its wiring, and what it needs installed."""

import argparse
import os
from collections.abc import AsyncIterator
from dataclasses import replace

from tenure import Context, Kube, Manager, Object, TenureError
from tenure.deployer.controller import Deployer
from tenure.deployer.crd import definition
from tenure.deployer.names import CONFIGS, CONTROLLERS
from tenure.deployer.objects import Options
from tenure.kube.retry import Retry
from tenure.kube.rights import rule
from tenure.log import log
from tenure.manifests.workload import CONTAINER

API_SERVICES = "apiservices.apiregistration.k8s.io"
API_SERVICE = f"{CONFIGS.version}.{CONFIGS.group}"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("deployer").add_argument
    add("--deployer-image", metavar="IMAGE", help="for deployer pods (default: the manager's own)")
    add(
        "--legacy-master-env",
        action="store_true",
        help="deprecated: give deployer pods OPENSHIFT_MASTER and KUBERNETES_MASTER",
    )


def manager_flags(args: argparse.Namespace) -> list[str]:
    flags = [f"--deployer-image={args.deployer_image}"] if args.deployer_image else []
    return flags + ["--legacy-master-env"] * args.legacy_master_env


def install(manager: Manager, args: argparse.Namespace) -> None:
    options = Options((args.deployer_image or "").strip(), args.legacy_master_env)
    deployer = Deployer(manager, options)

    @manager.lifespan
    async def check_cluster(ctx: Context) -> AsyncIterator[None]:
        deployer.options = replace(options, image=options.image or await _own_image(ctx.kube))
        await _refuse_openshift(ctx.kube)
        if args.legacy_master_env:
            log.warning(
                "--legacy-master-env is deprecated: custom deployers should read "
                "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT"
            )
        yield

    manager.include(definition())
    manager.needs(CONFIGS.name, "update patch")
    manager.needs(CONTROLLERS.name, "create patch delete")
    manager.needs("pods", "create delete")
    manager.needs(API_SERVICES, "get", names=[API_SERVICE])


async def _own_image(kube: Kube) -> str:
    """Read the image from this pod, where kustomize, Helm or `kubectl set image` has put it."""
    name, namespace = os.environ.get("POD_NAME"), os.environ.get("POD_NAMESPACE")
    if name and namespace:
        pod = await Retry.STARTING.run(lambda: kube.get("pods", name, namespace))
        for container in pod["spec"]["containers"] if pod else ():
            if container["name"] == CONTAINER:
                return str(container["image"])
    raise TenureError("the deployer needs an image for its pods; give --deployer-image")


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
