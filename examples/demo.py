"""Failovers on a real control plane: of a plain command, of the service catalog, and of a master.

Run it with `make run`. It uses only the `tenure` and `kubectl` commands.
"""

import json
import os
import re
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

NAMES = ("ada", "bob", "cyd")
# The replicated program says who it is, then idles.
PROGRAM = 'echo "$TENURE_IDENTITY $TENURE_TOKEN $$"; exec sleep 600'
INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PATIENCE = 60
# A killed manager cannot release its lock. Its deputy takes over without waiting out this lease.
TIMINGS = "--preset=openshift"
PEERS = "--peer-listen=127.0.0.1:0"
# The managers try this master first. The sandbox's controller manager uses master 0.
FIRST_CHOICE = 1


class Leader(NamedTuple):
    name: str
    token: int
    command_pid: int


class Replicas:
    """Copies of `tenure run` on one lock. Their commands all print to one pipe."""

    def __init__(self, folder: Path) -> None:
        self.processes: dict[str, subprocess.Popen] = {}
        self._log = folder / "replicas.log"
        self._heard, self._said = os.pipe()

    def start(self) -> None:
        print(f"$ tenure run --lock default/demo --identity NAME -- sh -c '{PROGRAM}'")
        with self._log.open("a") as log:
            for name in NAMES:
                command = ["tenure", "run", "--lock", "default/demo", "--identity", name]
                self.processes[name] = subprocess.Popen(
                    [*command, "--", "sh", "-c", PROGRAM], stdout=self._said, stderr=log
                )
        limit = time.monotonic() + PATIENCE
        while self._log.read_text().count("is led by") < len(NAMES) - 1:
            if time.monotonic() > limit or any(p.poll() for p in self.processes.values()):
                sys.exit(f"The replicas did not start:\n{self._log.read_text()}")
            time.sleep(0.05)

    def next_leader(self) -> Leader:
        if not select.select([self._heard], [], [], PATIENCE)[0]:
            sys.exit(f"No replica took the lead:\n{self._log.read_text()}")
        identity, token, pid = os.read(self._heard, 4096).decode().split()
        return Leader(identity.rpartition("_")[0], int(token), int(pid))

    def fail_over(self, pid: int, number: signal.Signals) -> Leader:
        # Let the last step's processes finish starting or exiting, so that only the gap is timed.
        time.sleep(1)
        signalled = time.monotonic()
        os.kill(pid, number)
        leader = self.next_leader()
        gap = (time.monotonic() - signalled) * 1000
        print(f"{leader.name} leads with token {leader.token}, after a gap of {gap:.0f} ms.")
        return leader

    def stop(self) -> None:
        for process in self.processes.values():
            process.terminate()
        for process in self.processes.values():
            process.wait()


def run(*command: str, given: str | None = None) -> str:
    print("$", shlex.join(command))
    result = subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(result.returncode)
    return result.stdout


def show(*command: str) -> None:
    print(run(*command), end="")


class Service:
    """A command in the background, with its output in a file."""

    def __init__(self, log: Path, cleanup: ExitStack, *command: str) -> None:
        print("$", shlex.join(command), "&")
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output)
        cleanup.callback(self.process.wait)
        cleanup.callback(self.process.terminate)

    def says(self, text: str) -> str:
        """Wait for a line that contains `text`."""
        limit = time.monotonic() + PATIENCE
        while True:
            *lines, _ = self.log.read_text().split("\n")
            if line := next((line for line in lines if text in line), None):
                return line
            if time.monotonic() > limit or self.process.poll() is not None:
                sys.exit(f"{self.log.stem} never said {text!r}:\n{self.log.read_text()}")
            time.sleep(0.05)


def catalog(folder: Path, cleanup: ExitStack, servers: list[str]) -> None:
    print("\n6. Start a service broker and two managers: dee and eve")
    listen = ("sample-broker", "--listen", "127.0.0.1:0")
    broker = Service(folder / "broker.log", cleanup, "tenure", "catalog", *listen)
    run("kubectl", "create", "-f", "-", given=run("tenure", "manifests", "--crds"))
    run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
    order = servers[FIRST_CHOICE:] + servers[:FIRST_CHOICE]
    manager = (
        "tenure",
        "manager",
        TIMINGS,
        PEERS,
        *(f"--server={url}" for url in order),
        "--identity",
    )
    leader = Service(folder / "dee.log", cleanup, *manager, "dee")
    leader.says("successfully acquired lease")
    standby = Service(folder / "eve.log", cleanup, *manager, "eve")

    print("\n7. Register the broker, and see what it offers")
    registration = {
        "apiVersion": "servicecatalog.k8s.io/v1beta1",
        "kind": "ClusterServiceBroker",
        "metadata": {"name": "sample"},
        "spec": {"url": broker.says("http://")},
    }
    print(run("kubectl", "create", "-f", "-", given=json.dumps(registration)), end="")
    show("tenure", "catalog", "sync", "broker", "sample")
    show("tenure", "catalog", "marketplace")
    leader.says("are now: eve")
    show("tenure", "leaders", "tenure-controller-manager")

    print("\n8. Order a database, and kill dee with SIGKILL while the broker creates it")
    order = ("provision", "orders", "--class", "sample-db", "--plan", "slow", "--no-wait")
    show("tenure", "catalog", *order)
    broker.says("provision")
    killed_at = time.monotonic()
    leader.process.kill()
    standby.says("successfully acquired lease")
    gap = time.monotonic() - killed_at
    print(f"dee released nothing, and its lease is 137 s. Its deputy eve leads after {gap:.1f} s.")

    print("\n9. Bind to it. eve carries on with the order")
    show("tenure", "catalog", "bind", "orders", "--timeout", f"{PATIENCE}s")
    show("kubectl", "get", "serviceinstances,servicebindings,secrets")
    show("kubectl", "get", "lease", "tenure-controller-manager")
    print("What the broker has done:")
    print(broker.log.read_text().partition("\n")[2], end="")


def lose_master(log: Path, servers: list[str], pids: dict[str, int]) -> None:
    # On a busy machine, a slow answer may already have made eve change servers.
    moves = re.findall(r"moving from the API server \S+ to (\S+): ", log.read_text())
    own = servers.index(moves[-1]) if moves else FIRST_CHOICE
    print(f"\n10. Freeze eve's own master, master-{own}, as a power cut would. Bind again")
    run("kubectl", "config", "use-context", f"master-{(own + 1) % len(servers)}")
    term = ("kubectl", "get", "lease", "tenure-controller-manager", "-o")
    term += ("jsonpath={.spec.holderIdentity} since {.spec.acquireTime}",)
    before = subprocess.check_output(term)
    binding = {
        "apiVersion": "servicecatalog.k8s.io/v1beta1",
        "kind": "ServiceBinding",
        "metadata": {"name": "reports"},
        "spec": {"instanceRef": {"name": "orders"}},
    }
    silenced = [pids[f"{program}-{own}"] for program in ("master", "etcd")]
    print("$ kill -STOP", *silenced, " # its API server and its etcd member")
    frozen_at = time.monotonic()
    for pid in silenced:
        os.kill(pid, signal.SIGSTOP)
    # If that member led etcd, a write hangs until it is sent again to the next leader.
    apply = ["kubectl", "apply", "--server-side", "--validate=false", "--request-timeout=1s", "-f-"]
    print("$", shlex.join(apply))
    given = json.dumps(binding)
    while (tried := subprocess.run(apply, input=given, capture_output=True, text=True)).returncode:
        if time.monotonic() > frozen_at + PATIENCE:
            sys.exit(tried.stderr)
    run("kubectl", "wait", "--for=condition=Ready", "servicebinding/reports", "--timeout=60s")
    gap = time.monotonic() - frozen_at
    which = "the same" if subprocess.check_output(term) == before else "a new"
    print(f"eve reconciled the new binding {gap:.1f} s after the freeze, in {which} term.")


def demo(folder: Path, cleanup: ExitStack) -> None:
    print("1. Start three masters on loopback, each with an API server and an etcd member")
    sandbox = str(folder / "sandbox")
    cleanup.callback(subprocess.run, ["tenure", "sandbox", "down", "--dir", sandbox])
    export = run("tenure", "sandbox", "up", "--masters", "3", "--dir", sandbox)
    for assignment in shlex.split(export)[1:]:
        name, _, value = assignment.partition("=")
        os.environ[name] = value.replace("$PATH", os.environ["PATH"])

    print(f"\n2. Start three replicas: {', '.join(NAMES)}")
    replicas = Replicas(folder)
    cleanup.callback(replicas.stop)
    replicas.start()
    leader = replicas.next_leader()
    print(f"{leader.name} leads with token {leader.token}. The other two stand by.")

    print(f"\n3. Stop {leader.name} with SIGTERM, as a rollout would")
    leader = replicas.fail_over(replicas.processes[leader.name].pid, signal.SIGTERM)

    print(f"\n4. Crash {leader.name}'s command with SIGKILL")
    replicas.fail_over(leader.command_pid, signal.SIGKILL)

    print("\n5. See what the cluster recorded")
    show("kubectl", "get", "lease", "demo")
    show("kubectl", "events", "--for", "lease/demo")
    replicas.stop()

    status = ("tenure", "sandbox", "status", "--dir", sandbox, "-o", "json")
    cluster = json.loads(subprocess.check_output(status))
    catalog(folder, cleanup, cluster["servers"])
    pids = {process["name"]: process["pid"] for process in cluster["processes"]}
    lose_master(folder / "eve.log", cluster["servers"], pids)

    print("\n11. Clean up")


def on_interrupt(handler) -> None:
    for number in INTERRUPTS:
        signal.signal(number, handler)


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)
    on_interrupt(lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="tenure-demo-") as folder, ExitStack() as cleanup:
        try:
            demo(Path(folder), cleanup)
        finally:
            # A second Ctrl-C must not leave a control plane running.
            on_interrupt(signal.SIG_IGN)


if __name__ == "__main__":
    main()
