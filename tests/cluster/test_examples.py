"""The example operators, run as their docstrings say, through a failover."""

import base64
import json
import sys
from pathlib import Path

import pytest
from support.fleet import LONG
from support.waiting import succeeds, until

EXAMPLES = Path(__file__).parents[2] / "examples"
DATABASES = "databases.example.com"


@pytest.fixture(scope="module")
def crd(tenure_sandbox):
    tenure_sandbox.kubectl("apply", "-f", str(EXAMPLES / "database_crd.yaml"))
    until(
        lambda: succeeds(tenure_sandbox.kubectl, "get", "--raw", "/apis/example.com/v1/databases")
    )


@pytest.fixture
def start(fleet, crd):
    def start(name):
        argv = [sys.executable, EXAMPLES / "database_operator.py", "--lock", fleet.lock, *LONG]
        return fleet.launch([*argv, "--identity", name, "--kubeconfig", fleet.sandbox.kubeconfig])

    return start


def apply(fleet, name, user):
    database = {"apiVersion": "example.com/v1", "kind": "Database", "metadata": {"name": name}}
    fleet.kubectl("apply", "-f", "-", input=json.dumps(database | {"spec": {"user": user}}))


def status(fleet, name):
    return fleet.get(DATABASES, name).get("status", {})


def readiness(fleet, name, generation=1):
    def current():
        conditions = status(fleet, name).get("conditions", [])
        return [each for each in conditions if each["observedGeneration"] == generation]

    (condition,) = until(current)
    return condition["status"], condition["reason"]


def login(fleet, name):
    data = fleet.get("secret", name)["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def test_the_database_operator_keeps_passwords_and_cleans_up_across_a_failover(fleet, start):
    first = start("a")
    first.logs("successfully acquired")
    second = start("b")
    for name in ("orders", "stock"):
        apply(fleet, name, "ann")
        assert readiness(fleet, name) == ("True", "Provisioned")
    password = login(fleet, "orders")["password"]
    until(lambda: "the login is in the Secret" in fleet.kubectl("describe", DATABASES, "orders"))
    second.logs("is led by")

    assert first.stop() == 0
    apply(fleet, "orders", "bob")
    assert readiness(fleet, "orders", 2) == ("True", "Provisioned")
    assert login(fleet, "orders") == {"user": "bob", "password": password}
    assert fleet.get("configmap", "databases")["data"] == {"orders": "bob", "stock": "ann"}
    fleet.kubectl("delete", "secret", "stock", "--wait=false")
    until(lambda: succeeds(login, fleet, "stock"))
    fleet.kubectl("delete", DATABASES, "orders")
    assert fleet.get("configmap", "databases")["data"] == {"stock": "ann"}
    assert password not in first.log + second.log


def test_the_database_operator_leaves_anothers_secret_alone(fleet, start):
    fleet.kubectl("create", "secret", "generic", "orders", "--from-literal=key=theirs")
    apply(fleet, "orders", "ann")
    start("a")
    assert readiness(fleet, "orders") == ("False", "NameTaken")
    assert login(fleet, "orders") == {"key": "theirs"}


def test_a_kopf_operator_works_on_the_leader_alone_and_fails_over(fleet, crd, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(fleet.sandbox.kubeconfig))
    kopf = [sys.executable, "-m", "kopf", "run", "--standalone", "--namespace", fleet.namespace]
    kopf += [EXAMPLES / "kopf_operator.py"]
    first = fleet.start("a", command=kopf)
    first.logs("successfully acquired")
    second = fleet.stand_by("b", command=kopf)
    apply(fleet, "orders", "ann")
    until(lambda: status(fleet, "orders").get("grantedTo") == "ann")
    assert "granting access to ann" in first.log
    assert "kopf." not in second.log

    first.stop()
    apply(fleet, "orders", "bob")
    until(lambda: status(fleet, "orders")["grantedTo"] == "bob")
    fleet.kubectl("delete", DATABASES, "orders")
    assert "granting access to bob" in second.log
    assert "revoking the access of bob" in second.log
