"""`tenure catalog`, as a user runs it."""

import json
import subprocess
import sys

import pytest
import yaml
from support.catalog import SECRETS
from support.fleet import TENURE, Replica
from support.waiting import until

from tenure.catalog.api.kinds import BINDINGS, CLUSTER, INSTANCES
from tenure.catalog.sample_broker import QUICK, SLOW, application


@pytest.fixture
def listed(broker, manager, tenant):
    tenant.shows(CLUSTER.brokers, broker.name, "Ready")
    return broker


def order(broker, name="db", plan="small"):
    return "provision", name, "--class", broker.name, "--plan", plan


def test_an_instance_lives_and_dies_at_the_sample_broker(
    catalog, manager, tenant, tmp_path, request
):
    argv = [*TENURE, "catalog", "sample-broker", "--listen=127.0.0.1:0", "--delay=300ms"]
    sample = Replica(argv, tmp_path / "sample.log")
    request.addfinalizer(sample.vanish)
    sample.logs("\n")
    tenant.create(CLUSTER.brokers, "sample", spec={"url": sample.log.strip()})
    assert "broker sample is synced" in catalog("sync", "broker", "sample").out
    assert catalog("marketplace").out.split()[4:7] == ["sample-db", "sample", "quick,slow"]
    assert '"minimum": 1' in catalog("describe", "plan", "sample-db/slow").out
    assert "slow: Provisioned asynchronously" in catalog("describe", "class", "sample-db").out
    assert sample.log.strip() in catalog("describe", "broker", "sample").out

    slow = "provision", "db", "--class=sample-db", "--plan=slow", "-p", "size=10", "-p", "zone=1"
    assert catalog(*slow).out == catalog(*slow).out == "instance db is ready\n"
    assert tenant.get(INSTANCES, "db")["spec"]["parameters"] == {"size": 10, "zone": "1"}
    shown = [catalog("bind", "db", "--secret-name=login"), catalog("bind", "db", "--name=other")]
    shown += [catalog("describe", kind, "db") for kind in ("instance", "binding")]
    assert "other: Ready" in shown[2].out and "login" in shown[3].out
    shown += [catalog("describe", "binding", "db", "-o", "yaml")]
    assert yaml.safe_load(shown[-1].out)["spec"]["secretName"] == "login"
    assert tenant.secret("login")["password"] not in str(shown) + sample.log

    assert "still has bindings (db, other)" in catalog("deprovision", "db", status=2).err
    catalog("unbind", "db")
    catalog("deprovision", "db")
    assert not tenant.list(INSTANCES) + tenant.list(BINDINGS) + tenant.list(SECRETS)
    done = [line.split()[0] for line in sample.log.splitlines()[1:]]
    assert done == ["provision", "bind", "bind", "unbind", "unbind", "deprovision"]


def test_a_failure_gives_the_brokers_own_reason_as_plain_text(catalog, listed, tenant):
    listed.fail("provision", (400, {"description": "no \x1b[2Jroom"}))
    assert "no \\x1b[2Jroom" in catalog(*order(listed), status=1).err
    assert "room" in catalog("bind", "db", status=2).err

    listed.polls, listed.ending = 3, "failed"
    *progress, last = catalog(*order(listed, "late"), status=1).err.splitlines()
    assert "out of disks" in last and all(line.startswith("instance late: ") for line in progress)

    missing = catalog(*order(listed, "secret"), "--secret", "absent[key]", status=1).err
    assert "no key key in a Secret absent" in missing

    listed.fault = lambda call: (503, {"description": "on strike"})
    for _ in range(2):
        assert "on strike" in catalog("sync", listed.name, status=1).err


def test_a_timeout_gives_the_last_reason_and_leaves_the_order(catalog, listed, tenant):
    catalog(*order(listed))
    listed.fault = lambda call: (500, {"description": "disk is stuck"})
    catalog("deprovision", "db", "--no-wait")
    tenant.shows(INSTANCES, "db", "DeprovisionCallFailed")
    last = catalog("deprovision", "db", "--timeout=200ms", status=1).err.splitlines()[-1]
    assert "not done after 0.2s" in last and "disk is stuck" in last
    listed.fault = lambda call: None
    tenant.gone(INSTANCES, "db")
    assert not listed.instances


def test_mistakes_are_refused_at_once_and_silence_is_explained(catalog, listed, manager, tenant):
    manager.vanish()
    for args, advice in {
        ("provision", "db", "--class=typo"): f"choose from {listed.name}",
        order(listed, plan="smal"): "choose from large, small",
        order(listed)[:4]: "give --plan with one of large, small",
        order(listed, name="../x"): "is not a name",
        (*order(listed), "-p", "size=big"): 'size: must satisfy type: "integer"',
        (*order(listed), "-p", "size"): "give -p KEY=VALUE",
        (*order(listed), "-p", "a=\udcff"): "not UTF-8",
        (*order(listed), "-p", "a=1", '--params-json={"a": 2}'): "given twice",
        (*order(listed), "--params-json=[1]"): "must be a JSON object",
        (*order(listed), "--secret=name"): "NAME[KEY]",
        (*order(listed), "--timeout=soon"): "not a duration",
        ("bind", "db"): "there is no instance 'db'",
        ("unbind",): "--name BINDING",
        ("sync", "typo"): f"choose from {listed.name}",
        ("describe", "plan", "typo"): f"{listed.name}/small",
    }.items():
        (line,) = catalog(*args, status=2).err.splitlines()
        assert advice in line
    assert not tenant.list(INSTANCES)

    assert "no manager seems to act" in catalog(*order(listed), "--timeout=200ms", status=1).err
    assert "exists, and differs" in catalog(*order(listed, plan="large"), status=2).err


def test_classes_of_one_name_are_told_apart_by_their_broker(catalog, listed, new_broker, tenant):
    twin = new_broker()
    twin.catalog["services"][0]["name"] = listed.name
    tenant.create(CLUSTER.brokers, twin.name, spec={"url": twin.url})
    until(lambda: len(tenant.list(CLUSTER.plans)) == 4)
    offered = json.loads(catalog("marketplace", "-o", "json").out)["classes"]
    assert {each["broker"] for each in offered} == {listed.name, twin.name}
    assert "give --broker" in catalog(*order(listed), status=2).err
    catalog(*order(listed), "--broker", twin.name)
    assert (len(twin.instances), len(listed.instances)) == (1, 0)


def test_the_sample_broker_takes_a_repeated_request_as_one():
    client = application(delay=3600).test_client()

    def call(method, path, plan, **more):
        ids = {"service_id": "sample-db", "plan_id": plan}
        return client.open(
            f"/v2/service_instances/{path}",
            method=method,
            query_string=ids | {"accepts_incomplete": "true"},
            json=ids | {"organization_guid": "o", "space_guid": "s"} | more,
            headers={"X-Broker-API-Version": "2.17"},
        )

    def twice(*args):
        first, second = call(*args), call(*args)
        assert first.json == second.json
        return first.status_code, second.status_code

    assert twice("PUT", "a", QUICK) == twice("PUT", "a/service_bindings/b", QUICK) == (201, 200)
    assert twice("PUT", "slow", SLOW) == (202, 202)
    assert [call("GET", path, QUICK).status_code for path in ("slow", "none")] == [404, 404]
    assert call("PUT", "a", QUICK, space_guid="another").status_code == 409
    for predecessor, status in (("unknown", 400), ("b", 201), ("b", 200)):
        rotation = call("PUT", "a/service_bindings/c", QUICK, predecessor_binding_id=predecessor)
        assert rotation.status_code == status
    call("PUT", "sized", QUICK, parameters={"size": 1, "zone": "a"})
    call("PATCH", "sized", QUICK, parameters={"size": 2})
    assert call("GET", "sized", QUICK).json["parameters"] == {"size": 2, "zone": "a"}
    for path in ("a/service_bindings/b", "a"):
        assert call("PUT", path, QUICK, parameters={"size": 2}).status_code == 409
        assert twice("DELETE", path, QUICK) == (200, 410)


def test_the_sample_broker_names_its_missing_extra():
    program = "import sys; sys.modules['openbrokerapi'] = None; import tenure.__main__"
    argv = [sys.executable, "-c", program, "catalog", "sample-broker", "--listen=127.0.0.1:0"]
    result = subprocess.run(argv, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and "'.[broker]'" in line
