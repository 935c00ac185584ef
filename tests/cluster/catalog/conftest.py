"""The catalog, installed from its manifests and run with nothing but its ServiceAccount."""

import itertools

import pytest
from support.broker import Broker
from support.catalog import Api, Tenant, discard
from support.fleet import LONG, Replica
from support.installing import install, manager_command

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


@pytest.fixture
def start_manager(installed, api, tmp_path):
    """Starts a replica. All share a state directory, so a killed one is replaced at once."""
    replicas = []

    def start(*flags):
        argv = [*manager_command(installed), *LONG, *QUICK, *flags]
        replicas.append(Replica(argv, tmp_path / f"manager-{len(replicas)}.log"))
        return replicas[-1]

    yield start
    for replica in replicas:
        replica.vanish()
        print(replica.log)
    # The next test's manager must find nothing that would make it dial a port of this one's.
    offers = [
        each for scope in kinds.FAMILIES for each in (scope.brokers, scope.classes, scope.plans)
    ]
    for resource in (kinds.BINDINGS, kinds.INSTANCES, *offers):
        for obj in api.request("GET", resource.path())["items"]:
            discard(api, resource, obj["metadata"])
    assert not any("Traceback" in replica.log for replica in replicas)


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
