"""The sandbox on which both sides run, and the record of what they ask of it."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from benchmarks.candidates import kubeconfig_for
from benchmarks.cost import building
from benchmarks.filling import create
from benchmarks.operators import Operator, launch, until
from tenure.kube.resources import Object, Resource
from tenure.sandbox import Sandbox

TENURE, GO = "tenure", "go"
SITES = Resource("example.com", "v1", "sites", "Site")
NAMESPACES = Resource("", "v1", "namespaces", "Namespace")
COMMAND = [sys.executable, Path(__file__).with_name("with_tenure.py")]
USER = "operator"
POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [
        {"level": "None", "resources": [{"group": "coordination.k8s.io"}]},
        {"level": "Metadata", "users": [USER]},
    ],
}
QUIET = 1


class Cluster:
    """A sandbox with the CRD, whose audit log has the operators' requests, Leases aside."""

    def __init__(self, sandbox: Sandbox, audit: Path) -> None:
        self.sandbox, self._audit, self._read, self._made = sandbox, audit, 0, 0
        self._kubeconfig = kubeconfig_for(sandbox, USER)

    def namespaces(self, count: int = 1) -> list[str]:
        names = [f"cost-{self._made + n}" for n in range(count)]
        self._made += count
        create(self.sandbox.kubeconfig, NAMESPACES, ({"metadata": {"name": n}} for n in names), "")
        return names

    def create(self, resource: Resource, objects: Iterable[Object], namespace: str) -> None:
        create(self.sandbox.kubeconfig, resource, objects, namespace)

    def items(self, path: str) -> list[Object]:
        return json.loads(self.sandbox.kubectl("get", "--raw", path))["items"]

    def start(
        self, side: str, work: str, count: int, namespaces: list[str], *flags: str
    ) -> AbstractContextManager[Operator]:
        command = COMMAND if side == TENURE else [building.peer()]
        argv = [*command, work, str(count), ",".join(namespaces), *flags]
        return launch(self.sandbox, argv, KUBECONFIG=str(self._kubeconfig))

    def requests(self) -> Counter[tuple[str, str]]:
        """Wait until the operators fall silent, and count their requests since the last call."""

        def silent() -> bool:
            before = self._audit.stat().st_size
            time.sleep(QUIET)
            return self._audit.stat().st_size == before

        until(silent, "the requests to stop", pause=0)
        # The server may be in the middle of the last line.
        lines = self._audit.read_bytes().split(b"\n")[self._read : -1]
        self._read += len(lines)
        events = map(json.loads, lines)
        return Counter((e["verb"], e.get("objectRef", {}).get("resource", "")) for e in events)


@contextmanager
def cluster() -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as folder:
        policy, audit = Path(folder, "policy.json"), Path(folder, "audit.log")
        policy.write_text(json.dumps(POLICY))
        flags = [f"--audit-policy-file={policy}", f"--audit-log-path={audit}"]
        with Sandbox(api_server_flags=[*flags, "--audit-log-maxsize=10000"]) as sandbox:
            # Its ReplicaSets and Pods would take the cores, and make the counts depend on timing.
            sandbox._processes.kill("controller-manager")
            print_crd = [*COMMAND, "patch", "0", "default", "manifests", "--crds"]
            sandbox.kubectl(
                "create", "-f", "-", input=subprocess.check_output(print_crd, text=True)
            )
            sandbox.kubectl("wait", "--for=condition=Established", "crd", SITES.name)
            yield Cluster(sandbox, audit)
