"""Print what a cluster needs in order to run `tenure manager`. No cluster is contacted."""

import argparse

from tenure.controllers import LOCK, add_controller_flags, build, load
from tenure.errors import TenureError
from tenure.manifests import access, guard, operator
from tenure.manifests.objects import to_yaml
from tenure.manifests.workload import Program
from tenure.runtime.program import installing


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
    if not (args.crds or args.image or args.helm or only_guard):
        raise operator.no_image()
    namespace = operator.namespace_for(args, access.OWN_NAMESPACE)
    objects = guard.guard(args.namespace_controller or guard.CONTROLLERS) * args.namespace_guard
    if args.crds:
        declarations = build(args).declarations
        objects = [*installing.crds(declarations), *installing.policies(declarations), *objects]
    elif args.image or args.helm:
        operator.publish(_described(namespace, args), args.replicas, args, *objects)
        return 0
    print(to_yaml(objects), end="")
    return 0


def _described(namespace: str, args: argparse.Namespace) -> operator.Operator:
    declarations = build(args).declarations
    words = ["manager", f"--controllers={','.join(args.controllers)}"]
    words += [f"--shards={args.shards}"] if args.shards else []
    for each in map(load, args.controllers):
        words += each.manager_flags(args)
        declarations = declarations.adding("included", *each.extras(namespace, LOCK))
    program = Program(LOCK, args.image, ["tenure"], words, args.peers)
    return installing.describe(declarations, program, namespace, namespace, LOCK)


def _username(text: str) -> str:
    if not 0 < len(text) <= 512 or not text.isprintable():
        raise TenureError(f"{text[:80]!r} is not a username; give one as kubectl auth whoami does")
    return text
