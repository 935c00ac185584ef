"""All the objects that install one operator, in the order in which to apply them."""

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tenure.election.settings import check_namespace
from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.manifests import access, alerts, helm, network, users, workload
from tenure.manifests.objects import POLICY_KINDS, to_yaml

IMAGE = re.compile(r"[\w\[][\w.:/@\[\]-]{0,511}", re.ASCII)
MOST_REPLICAS = 100
# What Helm leaves beside the CRDs: the policies that make them safe, and whatever holds data.
KEPT = (*POLICY_KINDS, "Namespace", "PersistentVolumeClaim", "PersistentVolume")


@dataclass
class Operator:
    """What there is to install for one manager."""

    program: workload.Program
    # Where the pods run.
    namespace: str
    lock_namespace: str
    lock: str
    grants: Sequence[access.Grant]
    crds: Sequence[Object]
    # Objects that the pods need, and objects that need the pods.
    before: Sequence[Object]
    after: Sequence[Object]
    shards: int


def namespace_for(args: argparse.Namespace, default: str) -> str:
    """Return the namespace of the pods. `args` has the flags of `add_flags`, here and below."""
    if not args.helm:
        return args.namespace or default
    if args.namespace or args.create_namespace or args.crds:
        raise TenureError(
            "a chart has everything, and takes its namespace from the release; with --helm, "
            "leave out --namespace, --create-namespace and --crds"
        )
    return helm.RELEASE_NAMESPACE


def publish(
    operator: Operator, replicas: int | None, args: argparse.Namespace, *more: Object
) -> None:
    """Print the manifests, or write their chart. Without `replicas`, every master runs a pod."""
    namespace, program, home = operator.namespace, operator.program, operator.lock_namespace
    app = program.app
    before = [
        *access.rights(namespace, app, operator.grants),
        *access.to_share(namespace, app, home, operator.lock, operator.shards),
        access.priority(namespace, app, home),
        *([] if args.helm else [access.priority_if_moved(namespace, app)]),
        *(role for crd in operator.crds for role in users.user_roles(app, crd)),
        network.network_policy(namespace, program, operator.before),
        *operator.before,
    ]
    monitoring = alerts.monitoring(namespace, app, operator.lock) if args.alerts else []
    after = [*operator.after, *monitoring, *more]
    if args.helm:
        kept = [*operator.crds, *(each for each in before if each["kind"] in KEPT)]
        others = [each for each in before if each["kind"] not in KEPT] + after
        helm.write(args.helm, helm.chart(program, replicas, kept, others))
        print(f"Wrote a chart. Install it with: helm install {app} {args.helm.absolute()} -n NS")
        return
    if replicas:
        pods = workload.spread(namespace, program, replicas)
    else:
        pods = workload.on_every_master(namespace, program)
    places = _namespaces([namespace, home], asked=args.create_namespace)
    print(to_yaml([*operator.crds, *places, *before, *pods, *after]), end="")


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
    add("--helm", metavar="DIR", type=_folder, help="write a Helm chart to this folder instead")
    add("--crds", action="store_true", help="print only the CRDs and their policies; no image")


def no_image() -> TenureError:
    return TenureError("no image was named; give --image IMAGE, or --crds for the CRDs alone")


def _image(text: str) -> str:
    if not IMAGE.fullmatch(text):
        raise TenureError(f"{text[:80]!r} is not an image; give one such as example.com/tenure:1")
    return text


def _folder(text: str) -> Path:
    if not text:
        raise TenureError("--helm is empty; name a folder for the chart")
    return Path(text)


def _replicas(text: str) -> int:
    if not re.fullmatch("[0-9]{1,3}", text) or not 1 <= int(text) <= MOST_REPLICAS:
        raise TenureError(f"cannot run {text[:20]!r} replicas; give 1 to {MOST_REPLICAS}")
    return int(text)
