"""A manager as a program: its flags, its signals, and its `manifests` command."""

import argparse
import asyncio
import re
import shlex
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tenure.commandline import Parser
from tenure.election.flags import add_election_flags, add_shards_flag
from tenure.election.settings import split_lock
from tenure.errors import LeadershipLost, TenureError
from tenure.log import log, log_to_stderr
from tenure.manifests import operator
from tenure.manifests.crds import can_be_applied
from tenure.manifests.objects import app_name, to_yaml
from tenure.manifests.workload import PORT, WEBHOOK_PORT, Program
from tenure.runtime.program import installing
from tenure.runtime.spec.declarations import Declarations
from tenure.runtime.spec.options import Options
from tenure.runtime.webhooks.configurations import in_manifests

DEFAULT_REPLICAS = 2
MANIFESTS_FLAGS = {"--image", "-n", "--namespace", "--replicas", "--alerts", "--crds", "--peers"}
MANIFESTS_FLAGS |= {"--on-masters", "--command", "--webhook-secret", "--create-namespace"}
MANIFESTS_FLAGS |= {"--helm", "--webhook-port"}
# The pod sets these itself, or has no use for them.
NOT_FOR_PODS = (
    *("kubeconfig", "context", "identity", "listen", "state_dir", "grace", "label_pod"),
    *("webhook_listen", "webhook_cert_dir", "leader_elect", "lock_kind", "peer_listen"),
)


def new_parser() -> Parser:
    """Return the parser of a program's flags, to which `Manager.flag` adds."""
    parser = Parser(description="Run this program's controllers while this replica leads.")
    parser.epilog = f"To print what installs it in a cluster:\n  {parser.prog} manifests --help"
    add = parser.add_argument_group("manager").add_argument
    add(
        "--watch-namespace",
        metavar="NS",
        action="append",
        help="watch only this namespace, in place of those in the code; repeatable",
    )
    add("--webhook-listen", metavar="HOST:PORT", help="serve webhooks here (in a pod: :9443)")
    add("--webhook-cert-dir", metavar="DIR", help="a folder with tls.crt, tls.key and ca.crt")
    add_shards_flag(parser)
    add_election_flags(parser)
    return parser


def options_from(args: argparse.Namespace, declarations: Declarations) -> Options:
    return Options.from_flags(
        args,
        lock=declarations.lock,
        watch_namespace=declarations.namespaces,
        shards=declarations.shards,
    )


def run_until_signal(run: Callable[[], Awaitable[None]], args: argparse.Namespace) -> int:
    """Run a manager as a command: log to standard error, stop on a signal, return the status."""

    async def main() -> int:
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        try:
            await run()
        except LeadershipLost:
            log.warning("leader election lost; exiting")
            return 1
        except asyncio.CancelledError:
            if not task.cancelling():
                raise
        return 0

    log_to_stderr(args.log_format, args.log_level)
    return asyncio.run(main())


def print_manifests(declarations: Declarations, flags: Parser, argv: Sequence[str]) -> int:
    """Carry out `manifests`. Whatever it has no flag for goes to the pods, as `flags` allows."""
    args, passed = argparse.ArgumentParser.parse_known_args(_manifests_parser(flags.prog), argv)
    declarations.check()
    if not (args.image or args.crds or args.helm):
        raise operator.no_image()
    if args.on_masters and args.replicas:
        raise TenureError("--on-masters runs a replica on each master; leave out --replicas")
    if args.crds and not passed:
        # A flag that the program requires is of no concern to its CRDs.
        flags = new_parser()
    options = flags.parse_args(passed)
    for name in NOT_FOR_PODS:
        if getattr(options, name) != flags.get_default(name):
            raise TenureError(
                f"--{name.replace('_', '-')} cannot be passed on to the pods; leave it out, and "
                "patch the output if you need it"
            )
    chosen = options_from(options, declarations)
    declarations = replace(declarations, namespaces=tuple(chosen.namespaces), shards=chosen.buckets)
    named, lock = split_lock(chosen.lock)
    namespace = operator.namespace_for(args, named or "default")
    command = _own_command() if args.command is None else shlex.split(args.command)
    # Kubernetes would expand $(NAME) in an argument.
    literal = [word.replace("$", "$$") for word in passed]
    program = Program(app_name(lock), args.image, command, literal, args.peers)
    program.certificate, program.webhook_port = args.webhook_secret, args.webhook_port
    objects = installing.crds(declarations, in_manifests(program.app, namespace))
    for name in (each["metadata"]["name"] for each in objects if not can_be_applied(each)):
        print(
            f"note: the CRD {name} is so large that it needs kubectl apply --server-side",
            file=sys.stderr,
        )
    if args.crds:
        print(to_yaml([*objects, *installing.policies(declarations)]), end="")
    else:
        described = installing.describe(declarations, program, namespace, named or namespace, lock)
        replicas = None if args.on_masters else args.replicas or DEFAULT_REPLICAS
        operator.publish(described, replicas, args)
    return 0


def _manifests_parser(prog: str) -> Parser:
    parser = Parser(
        prog=f"{prog} manifests",
        description="Print what a cluster needs in order to run this program.",
        epilog="The program's own flags, such as --watch-namespace, are passed on to its pods.\n\n"
        f"example:\n  python {prog} manifests --image example.com/operator:1 | kubectl apply -f -",
    )
    operator.add_flags(
        parser,
        image="this program in its working directory",
        namespace="the lock's, or else default",
        replicas=str(DEFAULT_REPLICAS),
    )
    add = parser.add_argument
    add("--on-masters", action="store_true", help="run one replica on each control-plane node")
    add("--command", help="what starts the program; empty for the image's entrypoint")
    add("--webhook-secret", metavar="NAME", help="mount this Secret's certificate, and make none")
    add(
        "--webhook-port",
        metavar="PORT",
        type=_webhook_port,
        default=WEBHOOK_PORT,
        help=f"where the pods serve webhooks (default: {WEBHOOK_PORT}; private GKE allows 10250)",
    )
    return parser


def _webhook_port(text: str) -> int:
    if not re.fullmatch("[0-9]{4,5}", text) or not 1024 <= int(text) < 2**16 or int(text) == PORT:
        raise TenureError(
            f"a pod that is not root cannot serve webhooks on the port {text[:20]!r}; give one "
            f"from 1024 to 65535 other than {PORT}, such as 10250"
        )
    return int(text)


def _own_command() -> list[str]:
    if spec := getattr(sys.modules["__main__"], "__spec__", None):
        return ["python", "-m", spec.name.removesuffix(".__main__")]
    script = Path(sys.argv[0])
    return ["python", script.name] if script.suffix == ".py" else [script.name]
