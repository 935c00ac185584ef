"""Carry out one rollout of a DeploymentConfig. Deployer pods run this.

The rollout is named by OPENSHIFT_DEPLOYMENT_NAME and _NAMESPACE. Exit status 1
means that it failed.
"""

import argparse
import asyncio
import os
from contextlib import suppress

from tenure.cli.cluster import connect
from tenure.cli.output import warn
from tenure.deployer.names import NAME_VARIABLE, NAMESPACE_VARIABLE
from tenure.election.flags import add_cluster_flags
from tenure.errors import TenureError
from tenure.kube.errors import ApiError
from tenure.kube.retry import Retry
from tenure.kube.throttle import Throttle
from tenure.rollouts.process import Rollout, RolloutFailed, parse_milestone
from tenure.text import printable

TERMINATION_LOG = "/dev/termination-log"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"example:\n  {NAME_VARIABLE}=web-2 {NAMESPACE_VARIABLE}=prod tenure deploy"
    add = parser.add_argument
    add("--deployment", metavar="NAME", help=f"the rollout (default: ${NAME_VARIABLE})")
    add("--namespace", metavar="NS", help=f"its namespace (default: ${NAMESPACE_VARIABLE})")
    add(
        "--until",
        type=parse_milestone,
        metavar="POINT",
        help="stop at start, pre, mid, or a share of the pods such as 50%%; a later run goes on",
    )
    add_cluster_flags(parser)


def execute(args: argparse.Namespace) -> int:
    namespace = args.namespace or os.environ.get(NAMESPACE_VARIABLE)
    name = args.deployment or os.environ.get(NAME_VARIABLE)
    if not namespace or not name:
        raise TenureError(f"no rollout is named; set {NAME_VARIABLE} and {NAMESPACE_VARIABLE}")
    try:
        asyncio.run(_deploy(args, namespace, name))
    except RolloutFailed as failure:
        warn(str(failure))
        # The controller puts a pod's termination message into the config's condition.
        with suppress(OSError), open(os.open(TERMINATION_LOG, os.O_WRONLY), "w") as file:
            file.write(printable(str(failure)))
        return 1
    except ApiError as error:
        if error.status != 403:
            raise
        binding = f"deployer --clusterrole=tenure-deployer --serviceaccount={namespace}:deployer"
        raise TenureError(
            f"{error}; run: kubectl -n {namespace} create rolebinding {binding}"
        ) from None
    return 0


async def _deploy(args: argparse.Namespace, namespace: str, name: str) -> None:
    def say(line: str) -> None:
        print(f"--> {printable(line)}", flush=True)

    async with connect(args) as client:
        # etcd answers 500 while it elects a leader, as it may when a master dies.
        api = Throttle(client, None, Retry.OUTAGES.also({500: 60}))
        await Rollout(api, namespace, name, say, args.until).run()
