"""Follow, pause, resume or undo the rollouts of a DeploymentConfig, or read their logs.

These replace the commands of oc that cannot work on a custom resource. Exit status 1
means that the rollout failed, or is not done.
"""

import argparse
import asyncio
import re
from collections.abc import Awaitable, Callable

from tenure.cli.cluster import connect
from tenure.cli.output import warn
from tenure.durations import seconds
from tenure.election.flags import add_cluster_flags
from tenure.election.settings import check_namespace
from tenure.errors import TenureError
from tenure.rollouts.steering import Steering
from tenure.text import printable

EXAMPLE = """examples:
  tenure rollout status dc/web
  tenure rollout logs dc/web --version 3
  tenure rollout undo dc/web --to-revision 2
  tenure rollout pause dc/web
  tenure rollout resume dc/web"""
NAME = re.compile(
    r"(?:(?:dc|deploymentconfigs?)(?:\.apps\.openshift\.io)?/)?([a-z0-9](?:[a-z0-9.-]*[a-z0-9])?)"
)
POLL = 0.5

Action = Callable[[Steering, argparse.Namespace], Awaitable[int]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLE
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add(name: str, action: Action, summary: str) -> Callable[..., object]:
        command = actions.add_parser(name, help=summary, description=summary, epilog=EXAMPLE)
        command.set_defaults(action=action, paused=name == "pause")
        flag = command.add_argument
        flag("name", metavar="NAME", type=_name, help="the DeploymentConfig, as web or dc/web")
        flag("-n", "--namespace", metavar="NS", type=check_namespace, help="default: the context's")
        add_cluster_flags(command)
        return flag

    flag = add("status", _status, "wait for the latest rollout, and say what holds it up")
    flag("--timeout", metavar="DURATION", default="10m", help="how long to wait (default: 10m)")
    flag = add("logs", _logs, "print the log of the running version, or of its deployer pod")
    flag("--version", type=int, metavar="N", help="print the log of this version's deployer pod")
    flag = add("undo", _undo, "roll out an earlier version's template again")
    flag("--to-revision", type=int, metavar="N", help="default: the last complete earlier version")
    add("pause", _pause, "start no more rollouts, and stop scaling")
    add("resume", _pause, "undo a pause")


def _name(text: str) -> str:
    if not (found := NAME.fullmatch(text)):
        raise TenureError(f"{text[:80]!r} names no DeploymentConfig; write it like dc/web")
    return found[1]


def execute(args: argparse.Namespace) -> int:
    async def visit() -> int:
        async with connect(args) as client:
            steering = Steering(client, args.namespace or client.config.namespace, args.name)
            return int(await args.action(steering, args))

    return asyncio.run(visit())


async def _status(steering: Steering, args: argparse.Namespace) -> int:
    loop, said = asyncio.get_running_loop(), None
    deadline = loop.time() + seconds(args.timeout, "timeout")
    while True:
        outcome, message = await steering.progress()
        if message != said:
            print(printable(said := message), flush=True)
        if outcome is not None:
            return 0 if outcome else 1
        if loop.time() >= deadline:
            warn(f"the rollout is not done after {args.timeout}; it goes on by itself")
            return 1
        await asyncio.sleep(POLL)


async def _logs(steering: Steering, args: argparse.Namespace) -> int:
    pod, text = await steering.log(args.version)
    warn(f"the log of the pod {pod}")
    for line in text.splitlines():
        print(printable(line.expandtabs()))
    return 0


async def _undo(steering: Steering, args: argparse.Namespace) -> int:
    old, new = await steering.undo(args.to_revision)
    print(f"{args.name}: rolling out the template of version {old}, as version {new}")
    return 0


async def _pause(steering: Steering, args: argparse.Namespace) -> int:
    await steering.pause(paused=args.paused)
    print(f"{args.name} is {'paused' if args.paused else 'resumed'}")
    return 0
