"""The deployer, installed from its manifests, and a namespace that uses it."""

import pytest
from support import api
from support.catalog import Api
from support.installing import install
from support.kubelet import Kubelet
from support.relay import write_kubeconfig
from support.shop import Shop

from tenure.kube.resources import NAMESPACES
from tenure.objects import Resource


@pytest.fixture(scope="module")
def installed(tenure_sandbox, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployer")
    return install(tenure_sandbox, folder, "--controllers=deployer", "-n", "deployer-system")


@pytest.fixture
def shop(fleet, installed, tmp_path):
    shop = Shop(Api(fleet.sandbox.kubeconfig), fleet.namespace)
    shop.create(Resource("", "v1", "serviceaccounts", "ServiceAccount"), "deployer")
    shop.create(
        Resource("rbac.authorization.k8s.io", "v1", "rolebindings", "RoleBinding"),
        "deployer",
        roleRef={"kind": "ClusterRole", "name": "tenure-deployer"},
        subjects=[{"kind": "ServiceAccount", "name": "deployer"}],
    )
    token = api.token(fleet.sandbox, fleet.namespace, "deployer")
    kubeconfig = write_kubeconfig(tmp_path / "pod", fleet.sandbox, token=token)
    shop.kubelet = Kubelet(shop.api, fleet.namespace, kubeconfig, tmp_path)
    yield shop
    shop.kubelet.close()
    shop.delete(NAMESPACES, fleet.namespace)
    shop.api.close()
