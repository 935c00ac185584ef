"""Start, inspect or stop a real local control plane.

It is etcd, kube-apiserver and kube-controller-manager on loopback. With --nodes, pods run too.
"""

import argparse
import os
import shlex
import signal
import sys
from pathlib import Path

from tenure.cli.output import add_output_flag, print_document
from tenure.commandline import state_folder
from tenure.errors import TenureError
from tenure.sandbox import DEFAULT_VERSION, require_extra
from tenure.text import printable

EXAMPLE = """examples:
  eval "$(tenure sandbox up)"
  kubectl get leases --all-namespaces
  tenure sandbox status
  tenure sandbox down
  eval "$(tenure sandbox up --masters 3 --nodes 3)"
  tenure sandbox load image.tar
  tenure sandbox node freeze 1"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLE
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=summary, description=summary, epilog=EXAMPLE)
        action.set_defaults(action=name)
        action.add_argument(
            "--dir", help="the sandbox's folder (default: $XDG_STATE_HOME/tenure/sandbox)"
        )
        return action

    up = add("up", "start the sandbox, and print the export line that selects it")
    up.add_argument("--version", help=f"the Kubernetes release (default: {DEFAULT_VERSION})")
    up.add_argument(
        "--masters",
        type=int,
        metavar="N",
        help="how many API servers; 3 or more get a three-member etcd (default: 1)",
    )
    up.add_argument(
        "--nodes", type=int, metavar="N", help="how many real kubelets to start (default: 0)"
    )
    load = add("load", "put an image on every node")
    load.add_argument(
        "path",
        nargs="?",
        default=".",
        metavar="PATH",
        help="an image archive, or a folder of code to add to this Python environment (default: .)",
    )
    load.add_argument("--tag", help="the name of a folder's image (default: localhost/python:dev)")
    node = add("node", "cut a node off, freeze it, or bring it back")
    node.add_argument("change", choices=("cut", "freeze", "restore"))
    node.add_argument("index", type=int, metavar="N", help="the node's number, from 0")
    status = add("status", "show the sandbox's processes; exit 1 unless all are running")
    add_output_flag(status)
    add("down", "stop the sandbox and delete its data")


def execute(args: argparse.Namespace) -> int:
    require_extra()
    if args.dir == "":
        raise TenureError("--dir is empty; name a folder, or leave the flag out")
    directory = Path(os.path.realpath(args.dir or state_folder() / "sandbox"))
    if args.action == "up":
        return _up(directory, args.version, args.masters, args.nodes)
    if args.action in ("load", "node"):
        return _on_nodes(directory, args)
    return _status(directory, args.output) if args.action == "status" else _down(directory)


def _up(directory: Path, version: str | None, masters: int | None, nodes: int | None) -> int:
    from tenure.sandbox.binaries import parse_version
    from tenure.sandbox.control_plane import AlreadyRunning, Sandbox
    from tenure.sandbox.nodes.running import Nodes

    if os.pathsep in str(directory):
        raise TenureError(f"KUBECONFIG and PATH cannot hold the ':' in {directory}; change --dir")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    sandbox = Sandbox(
        directory,
        version=version,
        masters=1 if masters is None else masters,
        nodes=nodes or 0,
    )
    try:
        with sandbox:
            sandbox.detach()
        print(f"The sandbox is ready at {', '.join(sandbox.servers)}", file=sys.stderr)
    except AlreadyRunning as running:
        found = running.found
        advice = f"run 'tenure sandbox down --dir {shlex.quote(str(directory))}' first"
        if stopped := found.stopped():
            raise TenureError(f"the sandbox has lost {', '.join(stopped)}; {advice}") from None
        if frozen := [name for name, process in found.processes.items() if process.frozen()]:
            raise TenureError(f"the sandbox has {', '.join(frozen)} frozen; {advice}") from None
        wanted = parse_version(version) if version else ()
        same_version = parse_version(found.version)[: len(wanted)] == wanted
        count = Nodes(directory, found).count
        if not (same_version and masters in (None, len(found.servers)) and nodes in (None, count)):
            flags = f"--version {found.version} --masters {len(found.servers)}"
            flags += f" --nodes {count}" if count or nodes else ""
            raise TenureError(f"the sandbox is running with {flags}; {advice}") from None
        print(f"The sandbox is already running at {', '.join(found.servers)}", file=sys.stderr)
    kubeconfig, programs = (shlex.quote(str(directory / name)) for name in ("kubeconfig", "bin"))
    print(f'export KUBECONFIG={kubeconfig} PATH={programs}:"$PATH"')
    return 0


def _on_nodes(directory: Path, args: argparse.Namespace) -> int:
    from tenure.sandbox import state
    from tenure.sandbox.nodes.running import DEFAULT_TAG, Nodes

    if not (found := state.load(directory)):
        raise TenureError(f"there is no sandbox in {directory}; run 'tenure sandbox up --nodes 1'")
    nodes = Nodes(directory, found)
    if args.action == "node":
        getattr(nodes, args.change)(args.index)
    elif (path := Path(args.path)).is_dir():
        print(printable(nodes.load_python(path, args.tag or DEFAULT_TAG)))
    elif args.tag:
        raise TenureError("an archive names its own images; leave out --tag")
    else:
        print(printable(nodes.load(path)))
    return 0


def _status(directory: Path, output: str) -> int:
    from tenure.sandbox import state

    found = state.load(directory)
    processes = found.processes if found else {}
    conditions = {
        name: "frozen" if process.frozen() else "running" if process.running() else "stopped"
        for name, process in processes.items()
    }
    running = found is not None and found.ready and set(conditions.values()) <= {"running"}
    if output != "text":
        report = {
            "running": running,
            "directory": str(directory),
            "kubeconfig": str(directory / "kubeconfig") if found else None,
            "version": found.version if found else None,
            "servers": found.servers if found else [],
            "processes": [
                {
                    "name": name,
                    "pid": process.pid,
                    "running": conditions[name] == "running",
                    "frozen": conditions[name] == "frozen",
                }
                for name, process in processes.items()
            ],
        }
        print_document(report, output)
    elif found is None:
        print(f"No sandbox in {directory}; 'tenure sandbox up' starts one")
    else:
        print(f"Kubernetes {found.version} is {'' if running else 'not '}running in {directory}")
        urls = {f"master-{index}": server for index, server in enumerate(found.servers)}
        for name, process in processes.items():
            row = f"  {name:<20}{conditions[name]:<9}pid {process.pid:<9}{urls.get(name, '')}"
            print(row.rstrip())
    return 0 if running else 1


def _down(directory: Path) -> int:
    from tenure.sandbox import state

    removed = state.remove(directory)
    print(f"{'Removed the' if removed else 'No'} sandbox in {directory}", file=sys.stderr)
    return 0
