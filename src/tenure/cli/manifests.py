"""Print what a cluster needs in order to run `tenure manager`. No cluster is contacted."""

import argparse

from tenure.controllers import LOCK, add_controller_flags, build, load
from tenure.errors import TenureError
from tenure.kube.resources import Object
from tenure.manifests import access, guard, operator
from tenure.manifests.objects import to_yaml
from tenure.manifests.workload import Program
from tenure.runtime.program import installing
from tenure.runtime.spec.declarations import Declarations


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example:\n  tenure manifests --image example.com/tenure:1 | kubectl apply -f -"
    operator.add_flags(
        parser,
        image="tenure on its PATH",
        namespace=access.OWN_NAMESPACE,
        replicas="one on each control-plane node",
    )
    add = parser.add_argument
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
        raise operator.no_image()
    objects: list[Object] = []
    if args.crds or args.image:
        # Only a running deployer needs its image, and the CRDs do not depend on it.
        args.deployer_image = args.deployer_image or args.image or "none"
        declarations = build(args).declarations
        objects += installing.crds(declarations)
        objects += (
            installing.policies(declarations) if args.crds else _installation(declarations, args)
        )
    if args.namespace_guard:
        objects += guard.guard(args.namespace_controller or guard.CONTROLLERS)
    print(to_yaml(objects), end="")
    return 0


def _installation(declarations: Declarations, args: argparse.Namespace) -> list[Object]:
    namespace, built_ins = args.namespace or access.OWN_NAMESPACE, map(load, args.controllers)
    words = ["manager", f"--controllers={','.join(args.controllers)}"]
    words += [f"--shards={args.shards}"] if args.shards else []
    for each in built_ins:
        words += each.manager_flags(args)
        declarations = declarations.adding("included", *each.extras(namespace, LOCK))
    program = Program(LOCK, args.image, ["tenure"], words, args.peers)
    described = installing.describe(declarations, program, namespace, namespace, LOCK)
    return operator.installation(described, args.replicas, args)


def _username(text: str) -> str:
    if not 0 < len(text) <= 512 or not text.isprintable():
        raise TenureError(f"{text[:80]!r} is not a username; give one as kubectl auth whoami does")
    return text
