"""The catalog, installed from its manifests and run with nothing but its ServiceAccount."""

import itertools
from contextlib import closing

import pytest
from support.broker import Broker
from support.catalog import Api, Tenant, discard
from support.fleet import LONG
from support.installing import install, manager_command
from support.managers import Managers
from support.waiting import until

from tenure.catalog.api import kinds
from tenure.cli import main

QUICK = ["--broker-retry=50ms"]


@pytest.fixture(scope="session")
def installed(tenure_sandbox, tmp_path_factory):
    """The manager's kubeconfig."""
    folder = tmp_path_factory.mktemp("catalog")
    return install(tenure_sandbox, folder, "--controllers=catalog", "-n", "catalog-system")


@pytest.fixture(scope="session")
def api(tenure_sandbox):
    api = Api(tenure_sandbox.kubeconfig)
    yield api
    api.close()


@pytest.fixture(scope="module")
def managers(installed, tmp_path_factory):
    argv = [*manager_command(installed), *LONG, *QUICK]
    with closing(Managers(argv, tmp_path_factory.mktemp("managers"))) as managers:
        yield managers


@pytest.fixture(autouse=True)
def _no_manager_until_asked_for(managers):
    managers.begin_test()


@pytest.fixture
def start_manager(managers, api, new_broker):
    """It asks for `new_broker` so that the brokers are still up while their objects are removed."""
    yield managers.start
    # The next test's manager must find nothing that would make it dial a port of this one's.
    offers = [r for each in kinds.FAMILIES for r in (each.brokers, each.classes, each.plans)]

    def is_swept():
        left = [
            (resource, obj["metadata"])
            for resource in (*offers, kinds.BINDINGS, kinds.INSTANCES)
            for obj in api.request("GET", resource.path())["items"]
        ]
        for each in left:
            discard(api, *each)
        return not left

    try:
        managers.end_test()
    finally:
        until(is_swept)


@pytest.fixture
def manager(start_manager):
    return start_manager()


@pytest.fixture
def tenant(api, namespace, installed):
    return Tenant(api, namespace)


@pytest.fixture
def new_broker(namespace):
    """Makes a running broker that the cluster does not know yet."""
    brokers, numbers = [], itertools.count()

    def make(**options):
        brokers.append(Broker(f"{namespace}-{next(numbers)}", **options))
        return brokers[-1]

    yield make
    for broker in brokers:
        broker.close()


@pytest.fixture
def broker(new_broker, tenant):
    """A running broker, registered cluster-wide. Its catalog is listed once a manager runs."""
    broker = new_broker()
    tenant.create(kinds.CLUSTER.brokers, broker.name, spec={"url": broker.url})
    return broker


@pytest.fixture
def catalog(tenure_sandbox, namespace, capsys):
    """Runs an action, checks its exit status, and returns what it printed."""

    def run(*args, status=0, kubeconfig=tenure_sandbox.kubeconfig):
        capsys.readouterr()
        actual = main(["catalog", *args, "-n", namespace, f"--kubeconfig={kubeconfig}"])
        printed = capsys.readouterr()
        assert actual == status, printed
        return printed

    return run
