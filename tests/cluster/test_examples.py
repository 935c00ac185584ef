"""The example operators, run as their docstrings say, through a failover."""

import base64
import json
import sys
from pathlib import Path

import pytest
from support import processes
from support.fleet import LONG
from support.ports import free_port
from support.waiting import succeeds, until

from tenure import TenureError

EXAMPLES = Path(__file__).parents[2] / "examples"
DATABASES, GRANTS = "databases.example.com", "grants.example.com"


@pytest.fixture(scope="module", autouse=True)
def crds(tenure_sandbox):
    for example in ("database_operator.py", "ported_operator.py"):
        printed = processes.run([sys.executable, EXAMPLES / example, "manifests", "--crds"]).stdout
        tenure_sandbox.kubectl("apply", "-f-", input=printed)
    until(lambda: succeeds(tenure_sandbox.kubectl, "get", f"{DATABASES},{GRANTS}"))


def start(fleet, example, *flags):
    argv = [sys.executable, EXAMPLES / example, "--lock", fleet.lock, *LONG, *flags]
    argv += ["--watch-namespace", fleet.namespace, "--kubeconfig", fleet.sandbox.kubeconfig]
    return fleet.launch(argv)


def apply(fleet, name, user, kind="Database", **spec):
    obj = {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name}}
    fleet.kubectl("apply", "-f", "-", input=json.dumps(obj | {"spec": {"user": user, **spec}}))


def status(fleet, name, resource=DATABASES):
    return fleet.get(resource, name).get("status", {})


def is_ready(fleet, name, generation=1):
    conditions = status(fleet, name).get("conditions", [])
    return [(c["status"], c["observedGeneration"]) for c in conditions] == [("True", generation)]


def login(fleet, name):
    data = fleet.get("secret", name)["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def test_the_database_operator_keeps_passwords_and_its_webhook_across_a_failover(fleet):
    first = start(fleet, "database_operator.py", f"--webhook-listen=127.0.0.1:{free_port()}")
    first.logs("successfully acquired")
    second = start(fleet, "database_operator.py", f"--webhook-listen=127.0.0.1:{free_port()}")
    for name in ("orders", "stock"):
        apply(fleet, name, "ann")
        until(lambda name=name: is_ready(fleet, name))
    password = login(fleet, "orders")["password"]
    assert fleet.kubectl("get", "db", "orders").split()[:7] == [
        *("NAME", "SIZE", "READY", "AGE", "orders", "10", "True")
    ]
    second.logs("is led by")

    assert first.stop() == 0
    until(lambda: succeeds(apply, fleet, "orders", "bob"))
    until(lambda: is_ready(fleet, "orders", 2))
    assert login(fleet, "orders") == {"user": "bob", "password": password}
    with pytest.raises(TenureError, match="a database cannot shrink"):
        apply(fleet, "orders", "bob", sizeGb=1)
    fleet.kubectl("delete", "secret", "stock", "--wait=false")
    until(lambda: succeeds(login, fleet, "stock"))
    fleet.kubectl("delete", DATABASES, "orders")
    assert fleet.get("configmap", "databases")["data"] == {"stock": "10 GB"}
    assert password not in first.log + second.log


def test_the_database_operator_leaves_anothers_secret_alone(fleet):
    fleet.kubectl("create", "secret", "generic", "orders", "--from-literal=key=theirs")
    apply(fleet, "orders", "ann")
    start(fleet, "database_operator.py").logs("must not run without them; give --webhook-listen")
    listen = f"--webhook-listen=127.0.0.1:{free_port()}"
    start(fleet, "database_operator.py", listen).logs("somebody else wrote it")
    assert login(fleet, "orders") == {"key": "theirs"}


def test_the_operator_inside_fastapi_reconciles_and_answers(fleet, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(fleet.sandbox.kubeconfig))
    uvicorn = [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLES, "fastapi_operator:app"]
    server = fleet.launch([*uvicorn, "--port", str(port := free_port())], port=port)
    fleet.kubectl("create", "configmap", "notes", "--from-literal=a=four")
    fleet.kubectl("label", "configmap", "notes", "measured=yes")
    key = f"{fleet.namespace}/notes"
    until(lambda: json.loads(server.get("/sizes")[1] or "{}").get(key) == "4")
    assert json.loads(server.get(f"/measure/{key}", "POST")[1]) == {"queued": True}
    server.stop()
    lease = json.loads(fleet.sandbox.kubectl("get", "lease", "measurer", "-ojson"))
    assert lease["spec"]["holderIdentity"] == ""


def test_a_kopf_operator_fails_over_and_then_its_port_takes_its_objects(fleet, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(fleet.sandbox.kubeconfig))
    kopf = [sys.executable, "-m", "kopf", "run", "--standalone", "--namespace", fleet.namespace]
    kopf += [EXAMPLES / "kopf_operator.py"]

    def grant(user):
        apply(fleet, "orders", user, "Grant")
        until(lambda: status(fleet, "orders", GRANTS).get("grantedTo") == user)

    first = fleet.start("a", command=kopf)
    first.logs("successfully acquired")
    second = fleet.stand_by("b", command=kopf)
    grant("ann")
    assert "granting access to ann" in first.log
    assert "kopf." not in second.log

    first.stop()
    grant("bob")
    assert "granting access to bob" in second.log

    ported = start(fleet, "ported_operator.py")
    second.stop()
    grant("cyd")
    fleet.kubectl("delete", GRANTS, "orders")
    ported.logs(f"grants {fleet.namespace}/orders: revoking the access of cyd")


@pytest.mark.full
def test_the_finalizer_of_a_kopf_timer_is_reported_until_it_is_taken_over(fleet, tmp_path):
    (timer := tmp_path / "timer.py").write_text(
        "import kopf\n@kopf.timer('example.com', 'v1', 'grants', interval=60)\ndef tick(**_): ...\n"
    )
    (port := tmp_path / "port.py").write_text(
        "import tenure\n"
        "manager = tenure.Manager('timer')\n"
        f"manager.controller('{GRANTS}', resync='1m')(lambda obj, ctx: None)\n"
        "manager.main()\n"
    )
    kopf = [sys.executable, "-m", "kopf", "run", "--standalone", "--namespace", fleet.namespace]
    old = fleet.start("a", command=["env", f"KUBECONFIG={fleet.sandbox.kubeconfig}", *kopf, timer])
    apply(fleet, "orders", "ann", "Grant")
    (finalizer,) = until(lambda: fleet.get(GRANTS, "orders")["metadata"].get("finalizers"))
    old.stop()

    ported = start(fleet, port)
    fleet.kubectl("delete", GRANTS, "orders", "--wait=false")
    ported.logs(f'finalizer=("{finalizer}", clean_up)')
    until(lambda: finalizer in fleet.kubectl("get", "events", "--field-selector=type=Warning"))
    ported.stop()

    start(fleet, "ported_operator.py")
    until(lambda: not succeeds(fleet.kubectl, "get", GRANTS, "orders"))
