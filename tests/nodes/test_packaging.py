"""Operators that Helm or kustomize has installed, in real pods."""

import json
import shutil
import sys

import pytest
from support import processes
from support.building import ROOT
from support.catalog import Tenant
from support.fleet import TENURE
from support.pods import NEW, SLOWLY, is_ready, three_masters
from support.tools import helm, kustomized
from support.waiting import succeeds, until

from tenure import ApiError
from tenure.deployer.names import CONFIGS
from tenure.kube.resources import PODS, Resource

GUARD = """
@manager.validate("pods")
def admit(pod, old):
    if pod["metadata"]["namespace"] == "prod":
        raise tenure.PermanentError("no pods here")
"""


@pytest.fixture(scope="module")
def masters(tmp_path_factory):
    """A cluster of its own, since a second installation would not lead beside the first."""
    with three_masters(tmp_path_factory.mktemp("nodes"), installed=False) as masters:
        yield masters


def variant(masters, folder, group, *edits):
    """Return the tutorial's operator, with a group and a lock of its own, and its image."""
    text = (ROOT / "examples" / "database_operator.py").read_text()
    for old, new in (
        ("example.com/", f"{group}.example.com/"),
        ("database-op", f"{group}-op"),
        *edits,
    ):
        assert old in text
        text = text.replace(old, new)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (program := folder / "database_operator.py").write_text(text)
    image = masters.sandbox.load_python(folder, tag=f"localhost/{group}:{len(edits)}")
    return [sys.executable, program, "manifests", "--image", image], image


def assert_it_works(tenant, databases, name):
    until(lambda: succeeds(tenant.create, databases, name, spec={"user": "ann"}), SLOWLY)
    tenant.shows(databases, name, "Provisioned")
    with pytest.raises(ApiError, match="cannot shrink"):
        tenant.edit(databases, name, sizeGb=5)


@pytest.mark.parametrize("major", [3, 4])
def test_helm_installs_upgrades_the_crd_and_uninstalls_all_but_that(masters, tmp_path, major):
    chart, group = tmp_path / "chart", f"helm{major}"
    databases = Resource(f"{group}.example.com", "v1", "databases", "Database")
    tenant = Tenant(masters.api, group)

    def run(*args):
        return helm(chart, *args, "-n", group, "--wait", kubeconfig=masters.kubeconfig, major=major)

    command, _ = variant(masters, tmp_path / "code", group)
    processes.run([*command, "--helm", chart, "--webhook-port=10250"])
    run("install", "db", chart, "--create-namespace")
    assert_it_works(tenant, databases, "orders")

    field = ("= 10\n", '= 10\n    tier: str = "gold"\n')
    command, image = variant(masters, tmp_path / "code", group, field)
    processes.run([*command, "--helm", chart])
    run("upgrade", "db", chart, "--set=replicaCount=1", "--set=env[0].name=A,env[0].value=b")
    until(
        lambda: [p["spec"]["containers"][0]["image"] for p in tenant.list(PODS)] == [image], SLOWLY
    )
    assert tenant.get(databases, "orders")["spec"]["tier"] == "gold"
    assert_it_works(tenant, databases, "later")

    run("uninstall", "db")
    until(lambda: not tenant.list(PODS))
    assert len(tenant.list(databases)) == 2 and tenant.secret("orders")
    assert group not in masters.kubectl("get", "validatingwebhookconfigurations,clusterroles")
    run("install", "db", chart)
    assert_it_works(tenant, databases, "again")
    run("uninstall", "db")


def test_an_operator_that_kustomize_has_moved_starts_past_its_own_webhook(masters, tmp_path):
    edit = ("def encode(", f"{GUARD}\n\ndef encode(")
    command, image = variant(masters, tmp_path / "code", "moved", edit)
    base = processes.run(
        [*command[:-1], "placeholder:0", "-n", "base", "--create-namespace"]
    ).stdout
    masters.kubectl("apply", "-f-", input=kustomized(base, tmp_path, "prod", "placeholder", image))
    tenant, databases = (
        Tenant(masters.api, "prod"),
        Resource("moved.example.com", "v1", "databases", "Database"),
    )
    try:
        assert_it_works(tenant, databases, "orders")
        with pytest.raises(ApiError, match="no pods here"):
            tenant.create(PODS, "other", spec={"containers": [{"name": "a", "image": image}]})
        masters.kubectl("delete", "pods", "-n", "prod", "--all")
        assert_it_works(tenant, databases, "later")
    finally:
        masters.kubectl("delete", "validatingwebhookconfiguration", "moved-operator.base")
        masters.kubectl("delete", "deployment", "-n", "prod", "moved-operator")


def test_the_built_in_manager_works_from_another_namespace_with_another_image(masters, tmp_path):
    chart = tmp_path / "chart"
    command = [*TENURE, "manifests", "--controllers=catalog,deployer", "--image=placeholder:0"]

    def assert_it_orders_and_deploys(namespace):
        project = Tenant(masters.api, namespace)
        until(lambda: [is_ready(pod) for pod in project.list(PODS)] == [True] * 3)
        masters.register_broker()
        masters.order()
        masters.kubectl("create", "serviceaccount", "deployer", "-n", namespace)
        template = {"spec": {"containers": [{"name": "web", "image": NEW}]}}
        project.create(CONFIGS, "web", spec={"replicas": 0, "template": template})
        deployer = until(lambda: project.get(PODS, "web-1-deploy"))
        assert deployer["spec"]["containers"][0]["image"] == NEW

    def run(*args):
        helm(chart, *args, "-n", "charted", "--wait", kubeconfig=masters.kubeconfig)

    processes.run([*command, "--helm", chart])
    run("install", "tenure", chart, "--create-namespace", f"--set=image={NEW}")
    assert_it_orders_and_deploys("charted")
    run("upgrade", "tenure", chart, "--reuse-values", "--set=replicaCount=2")
    masters.order()
    run("uninstall", "tenure")
    kept = masters.kubectl("get", "serviceinstances,validatingadmissionpolicies", "-o=json")
    assert len(json.loads(kept)["items"]) == 2 + 10

    text = kustomized(processes.run(command).stdout, tmp_path, "overlaid", "placeholder", NEW)
    masters.kubectl("apply", "-f-", input=text)
    assert_it_orders_and_deploys("overlaid")
    masters.assert_nothing_was_done_twice()
