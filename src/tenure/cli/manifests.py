"""Print what a cluster needs in order to run `tenure manager`. No cluster is contacted."""

import argparse
import re

from tenure.controllers import LOCK, add_controller_flags, load
from tenure.election.settings import check_namespace
from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.manifests import access, alerts, guard, workload
from tenure.manifests.objects import to_yaml

IMAGE = re.compile(r"[\w\[][\w.:/@\[\]-]{0,511}", re.ASCII)
MOST_REPLICAS = 100


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example:\n  tenure manifests --image example.com/tenure:1 | kubectl apply -f -"
    add = parser.add_argument
    add("--image", type=_image, help="an image with tenure on its PATH")
    add(
        "-n",
        "--namespace",
        metavar="NS",
        type=check_namespace,
        default=access.OWN_NAMESPACE,
        help=f"where the manager runs (default: {access.OWN_NAMESPACE})",
    )
    add(
        "--replicas",
        metavar="N",
        type=_replicas,
        help="run this many on ordinary nodes (default: one on each control-plane node)",
    )
    add("--alerts", action="store_true", help="add alerts; needs the Prometheus operator")
    add("--crds", action="store_true", help="print the CRDs alone; needs no image")
    add(
        "--namespace-guard",
        action="store_true",
        help="add a policy against forcing namespaces; without --image, print it alone",
    )
    add(
        "--namespace-controller",
        metavar="USER",
        type=_username,
        action="append",
        help="who may finalize namespaces; repeatable (default: Kubernetes' own two usernames)",
    )
    add_controller_flags(parser)


def execute(args: argparse.Namespace) -> int:
    if args.namespace_controller and not args.namespace_guard:
        raise TenureError("--namespace-controller configures the guard; add --namespace-guard")
    only_guard = args.namespace_guard and not (args.alerts or args.replicas)
    if not (args.crds or args.image or only_guard):
        raise TenureError("no image was named; give --image IMAGE, or --crds for the CRDs alone")
    objects: list[Object] = []
    if args.crds or args.image:
        objects += [crd for name in args.controllers for crd in load(name).crds()]
    if args.image and not args.crds:
        objects += _installation(args)
    if args.namespace_guard:
        objects += guard.guard(args.namespace_controller or guard.CONTROLLERS)
    print(to_yaml(objects), end="")
    return 0


def _installation(args: argparse.Namespace) -> list[Object]:
    """Return the objects in the order to apply them: the pods follow all that they need."""
    namespace, built_ins = args.namespace, [load(name) for name in args.controllers]
    flags = [f"--controllers={','.join(args.controllers)}"]
    flags += [flag for each in built_ins for flag in each.manager_flags(args)]
    if args.replicas:
        pods = workload.spread(namespace, LOCK, args.image, flags, args.replicas)
    else:
        pods = workload.on_every_master(namespace, LOCK, args.image, flags)
    return [
        *access.namespace_object(namespace),
        *access.rights(namespace, [rule for each in built_ins for rule in each.rules()], LOCK),
        access.priority(namespace, LOCK),
        *(extra for each in built_ins for extra in each.extras(namespace, LOCK)),
        *pods,
        *(alerts.monitoring(namespace, LOCK) if args.alerts else []),
    ]


def _image(text: str) -> str:
    if not IMAGE.fullmatch(text):
        raise TenureError(f"{text[:80]!r} is not an image; give one such as example.com/tenure:1")
    return text


def _replicas(text: str) -> int:
    if not re.fullmatch("[0-9]{1,3}", text) or not 1 <= int(text) <= MOST_REPLICAS:
        raise TenureError(f"cannot run {text[:20]!r} replicas; give 1 to {MOST_REPLICAS}")
    return int(text)


def _username(text: str) -> str:
    if not 0 < len(text) <= 512 or not text.isprintable():
        raise TenureError(f"{text[:80]!r} is not a username; give one as kubectl auth whoami does")
    return text
