"""All the objects that install one operator, in the order in which to apply them."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tenure.election.settings import check_namespace
from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.manifests import access, alerts, workload

IMAGE = re.compile(r"[\w\[][\w.:/@\[\]-]{0,511}", re.ASCII)
MOST_REPLICAS = 100


@dataclass
class Operator:
    """What there is to install for one manager."""

    program: workload.Program
    # Where the pods run.
    namespace: str
    lock_namespace: str
    lock: str
    grants: Sequence[access.Grant]
    # Objects that the pods need, and objects that need the pods.
    before: Sequence[Object]
    after: Sequence[Object]
    shards: int


def installation(operator: Operator, replicas: int | None, *, monitored: bool) -> list[Object]:
    """Without `replicas`, a pod runs on every master."""
    namespace, program = operator.namespace, operator.program
    if replicas:
        pods = workload.spread(namespace, program, replicas)
    else:
        pods = workload.on_every_master(namespace, program)
    homes = dict.fromkeys([namespace, operator.lock_namespace])
    return [
        *(each for home in homes for each in access.namespace_object(home)),
        *access.rights(namespace, program.app, operator.grants),
        *access.to_share(
            namespace, program.app, operator.lock_namespace, operator.lock, operator.shards
        ),
        access.priority(namespace, program.app, operator.lock_namespace),
        *operator.before,
        *pods,
        *operator.after,
        *(alerts.monitoring(namespace, program.app, operator.lock) if monitored else []),
    ]


def add_flags(
    parser: argparse.ArgumentParser, *, image: str, namespace: str, replicas: str
) -> None:
    """Add the flags that every `manifests` command has. The arguments complete their help."""
    add = parser.add_argument
    add("--image", type=_image, help=f"an image with {image}")
    add(
        "-n",
        "--namespace",
        metavar="NS",
        type=check_namespace,
        help=f"where the manager runs (default: {namespace})",
    )
    add(
        "--replicas",
        metavar="N",
        type=_replicas,
        help=f"run this many on ordinary nodes (default: {replicas})",
    )
    add("--alerts", action="store_true", help="add alerts; needs the Prometheus operator")
    add("--crds", action="store_true", help="print the CRDs alone; needs no image")


def no_image() -> TenureError:
    return TenureError("no image was named; give --image IMAGE, or --crds for the CRDs alone")


def _image(text: str) -> str:
    if not IMAGE.fullmatch(text):
        raise TenureError(f"{text[:80]!r} is not an image; give one such as example.com/tenure:1")
    return text


def _replicas(text: str) -> int:
    if not re.fullmatch("[0-9]{1,3}", text) or not 1 <= int(text) <= MOST_REPLICAS:
        raise TenureError(f"cannot run {text[:20]!r} replicas; give 1 to {MOST_REPLICAS}")
    return int(text)
