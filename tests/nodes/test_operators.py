"""Users' operators in real pods, from their own manifests."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support import processes
from support.building import ROOT
from support.catalog import Tenant
from support.pods import SLOWLY, is_ready
from support.waiting import succeeds, until

from tenure import ApiError
from tenure.kube.resources import PODS, SECRETS, Resource

DATABASES = Resource("example.com", "v1", "databases", "Database")
DISKS = [Resource("example.com", version, "disks", "Disk") for version in ("v1", "v2")]


def deploy(masters, program, image, namespace):
    argv = [sys.executable, program, "manifests", "--image", image, "-n", namespace]
    masters.kubectl("apply", "-f-", input=processes.run([*argv, "--create-namespace"]).stdout)
    tenant = Tenant(masters.api, namespace)
    try:
        until(lambda: [is_ready(pod) for pod in tenant.list(PODS)] == [True, True])
    except AssertionError:
        print(masters.kubectl("describe", "pods", "-n", namespace))
        raise
    return tenant


def test_the_tutorials_operator_works_and_fails_over(upgraded):
    masters, _ = upgraded
    tenant = deploy(masters, ROOT / "examples" / "database_operator.py", masters.python, "db")
    until(lambda: succeeds(tenant.create, DATABASES, "orders", spec={"user": "ann"}))
    tenant.shows(DATABASES, "orders", "Provisioned")
    with pytest.raises(ApiError, match="cannot shrink"):
        tenant.edit(DATABASES, "orders", sizeGb=5)
    login = tenant.secret("orders")

    (leader,) = json.loads(masters.tenure("leaders", "-n", "db", "-o", "json"))
    tenant.delete(PODS, leader["pod"])
    tenant.edit(DATABASES, "orders", user="bob")
    until(lambda: tenant.secret("orders") == login | {"user": "bob"})
    tenant.delete(DATABASES, "orders")
    tenant.gone(DATABASES, "orders")
    tenant.gone(SECRETS, "orders")
    masters.kubectl("delete", "deployment", "-n", "db", "database-operator")


def test_a_conversion_behind_its_own_service_and_exec_and_logs(upgraded, tmp_path):
    masters, _ = upgraded
    program = Path(shutil.copy(ROOT / "tests" / "support" / "disk_operator.py", tmp_path))
    image = masters.sandbox.load_python(tmp_path, tag="localhost/disks:1")
    tenant = deploy(masters, program, image, "disks")
    until(lambda: succeeds(tenant.create, DISKS[0], "a", spec={"gb": 2}))

    def report():
        return tenant.get(DISKS[0], "a").get("status", {}).get("report")

    assert until(report) == "2000 MB, exit 3, logged"
    # The next pods can fill their caches only through a conversion that one of them serves.
    masters.kubectl("delete", "pods", "-n", "disks", "--all")
    until(lambda: succeeds(tenant.edit, DISKS[0], "a", gb=3), SLOWLY)
    until(lambda: report().startswith("3000 MB"), SLOWLY)
    masters.kubectl("delete", "crd", DISKS[0].name)
    masters.kubectl("delete", "deployment", "-n", "disks", "disks")
