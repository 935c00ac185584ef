"""All the objects that install one operator, in the order in which to apply them."""

import argparse
import re
import sys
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


def installation(
    operator: Operator, replicas: int | None, args: argparse.Namespace
) -> list[Object]:
    """Without `replicas`, a pod runs on every master. `args` has the flags of `add_flags`."""
    namespace, program = operator.namespace, operator.program
    if replicas:
        pods = workload.spread(namespace, program, replicas)
    else:
        pods = workload.on_every_master(namespace, program)
    return [
        *_namespaces([namespace, operator.lock_namespace], asked=args.create_namespace),
        *access.rights(namespace, program.app, operator.grants),
        *access.to_share(
            namespace, program.app, operator.lock_namespace, operator.lock, operator.shards
        ),
        access.priority(namespace, program.app, operator.lock_namespace),
        *operator.before,
        *pods,
        *operator.after,
        *(alerts.monitoring(namespace, program.app, operator.lock) if args.alerts else []),
    ]


def _namespaces(names: list[str], *, asked: bool) -> list[Object]:
    """Return the Namespaces to print, and say on standard error which are left out."""
    objects = []
    for name in dict.fromkeys(names):
        objects += (made := access.namespace_object(name, asked=asked))
        if not made and name not in access.SYSTEM_NAMESPACES:
            print(
                f"note: the namespace {name} is not in the output, and must exist; "
                "--create-namespace adds it. If you upgrade from 0.1.0 with a tool that prunes "
                "(kubectl apply --prune, Argo CD, Flux), give that flag, or the prune deletes "
                "the namespace and everything in it.",
                file=sys.stderr,
            )
    return objects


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
        "--create-namespace",
        action="store_true",
        help="print the Namespace too, so that deleting the output deletes all that is in it",
    )
    add(
        "--replicas",
        metavar="N",
        type=_replicas,
        help=f"run this many on ordinary nodes (default: {replicas})",
    )
    add("--peers", action="store_true", help="name deputies, to replace a vanished leader in 2s")
    add("--alerts", action="store_true", help="add alerts; needs the Prometheus operator")
    add("--crds", action="store_true", help="print only the CRDs and their policies; no image")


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
