"""The page of recipes, run as it is printed."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest
from support import api, processes
from support.building import ROOT
from support.ports import free_port
from support.waiting import succeeds, until

from tenure import TenureError

SECTIONS = {
    text.partition("\n")[0]: dict(re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL))
    for text in (ROOT / "docs" / "recipes.md").read_text().split("\n## ")
}


@pytest.fixture
def shell(fleet, tmp_path):
    """Starts a command line in a folder of its own, with the test's namespace as the context's."""
    config = json.loads(fleet.kubectl("config", "view", "--minify", "--flatten", "-o=json"))
    config["contexts"][0]["context"]["namespace"] = fleet.namespace
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
    programs = [Path(sys.executable).parent, fleet.sandbox.directory / "bin", os.environ["PATH"]]
    env = os.environ | {"KUBECONFIG": str(kubeconfig), "PATH": os.pathsep.join(map(str, programs))}
    return lambda line: fleet.launch(["sh", "-c", f"cd {tmp_path}; {line}"], env=env)


@pytest.fixture
def start(fleet, shell, tmp_path):
    def start(title, flags=""):
        (tmp_path / "my_operator.py").write_text(SECTIONS[title]["python"])
        return shell(f"exec python my_operator.py --watch-namespace={fleet.namespace} {flags}")

    fleet.kubectl("create", "configmap", "first")
    return start


def test_your_own_metrics(start):
    replica = start("Your own metrics", f"--listen=127.0.0.1:{(port := free_port())}")
    replica.port = port
    until(lambda: 'configmaps_seen_total{name="first"} 1.0' in replica.get("/metrics")[1])
    assert replica.stop() == 0


def test_spans(fleet, start):
    replica = start("OpenTelemetry spans")
    until(lambda: re.search("first.*working", replica.log))
    assert replica.stop() == 0 and f'"object": "{fleet.namespace}/first"' in replica.log


@pytest.mark.full
def test_reloading(fleet, shell, tmp_path):
    fleet.kubectl("create", "configmap", "first")
    program = SECTIONS["OpenTelemetry spans"]["python"]
    program = program.replace('"traced")', f'"traced", namespace="{fleet.namespace}")', 1)
    (path := tmp_path / "my_operator.py").write_text(program)
    watcher = shell(f"exec env --default-signal=INT {SECTIONS['Reloading as you edit']['sh']}")
    watcher.logs("working")
    path.write_text(program.replace("working", "edited"))
    watcher.logs("edited")
    assert "stopped leading" in watcher.log.partition("edited")[0]
    watcher.signal(signal.SIGINT)
    assert watcher.wait() == 0


@pytest.mark.full
def test_generated_types(fleet, shell, start):
    title = "Types from another project's CRD"
    fleet.kubectl("apply", "-f", ROOT / "examples" / "grant_crd.yaml")
    grant = {"apiVersion": "example.com/v1", "kind": "Grant", "metadata": {"name": "a"}}
    body = json.dumps(grant | {"spec": {"user": "ann"}})
    until(lambda: succeeds(fleet.kubectl, "create", "-f-", input=body))
    assert shell(SECTIONS[title]["sh"]).wait() == 0
    (replica := start(title)).logs("ann has a grant")
    assert replica.stop() == 0
    fleet.kubectl("delete", "grant", "a")


@pytest.mark.full
def test_the_order_of_a_restore(fleet, shell):
    operator, new = ROOT / "examples" / "database_operator.py", f"{fleet.namespace}-restored"
    kubectl, registration = fleet.sandbox.kubectl, f"database-operator.{fleet.namespace}"

    def start(namespace):
        flags = f"--watch-namespace={namespace} --webhook-listen=127.0.0.1:{free_port()}"
        return shell(f"exec python {operator} {flags}")

    def read(namespace, what):
        return json.loads(kubectl("-n", namespace, "get", what, "--show-managed-fields", "-o=json"))

    def restore(obj, namespace):
        body = json.dumps(obj | {"metadata": {"name": "orders"}})
        name = kubectl("-n", namespace, "create", "-f-", "-o=name", input=body).strip()
        writers = json.dumps({"metadata": {"managedFields": obj["metadata"]["managedFields"]}})
        kubectl("-n", namespace, "patch", name, "--type=merge", "-p", writers)

    kubectl(
        "apply",
        "-f-",
        input=processes.run([sys.executable, operator, "manifests", "--crds"]).stdout,
    )
    replica = start(fleet.namespace)
    database = {"apiVersion": "example.com/v1", "kind": "Database", "metadata": {"name": "orders"}}
    body = json.dumps(database | {"spec": {"user": "ann"}})
    until(lambda: succeeds(fleet.kubectl, "create", "-f-", input=body))
    until(lambda: "status" in read(fleet.namespace, "db/orders"))
    secret, database = (read(fleet.namespace, each) for each in ("secret/orders", "db/orders"))
    assert replica.stop() == 0
    assert f"kubectl delete validatingwebhookconfiguration/{registration}" in replica.log
    with pytest.raises(TenureError, match="failed calling webhook"):
        restore(database, fleet.namespace)

    kubectl("delete", "validatingwebhookconfiguration", registration)
    api.create_namespace(fleet.sandbox, new)
    restore(secret, new)
    restore(database, new)
    replica = start(new)
    until(lambda: "status" in read(new, "db/orders"))
    restored = read(new, "secret/orders")
    assert restored["data"] == secret["data"] and restored["metadata"]["ownerReferences"]
    assert replica.stop() == 0
    kubectl("delete", "validatingwebhookconfiguration", registration)
