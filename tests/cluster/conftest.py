import secrets

import pytest
from support import api
from support.fleet import Fleet
from support.relay import Relay, write_kubeconfig
from support.running import RunningSandbox


@pytest.fixture(scope="session")
def tenure_sandbox(request):
    """The plugin's fixture of this name, unless `--sandbox` names a running sandbox."""
    if directory := request.config.getoption("--sandbox"):
        return RunningSandbox(directory)
    return request.getfixturevalue("tenure_sandbox")


@pytest.fixture
def namespace(tenure_sandbox):
    name = f"test-{secrets.token_hex(4)}"
    api.create_namespace(tenure_sandbox, name)
    return name


@pytest.fixture
def fleet(tenure_sandbox, namespace, tmp_path):
    """Every test that uses it also asserts that no two terms overlapped, and that tokens rose."""
    fleet = Fleet(tenure_sandbox, namespace, tmp_path)
    yield fleet
    fleet.close()
    fleet.assert_one_at_a_time()
    assert not any("Traceback" in replica.log for replica in fleet.replicas)


@pytest.fixture
def relay(tenure_sandbox, tmp_path):
    relay = Relay(tenure_sandbox, tmp_path / "relay")
    yield relay
    relay.close()


@pytest.fixture
def account(tenure_sandbox, namespace, tmp_path):
    """Makes a kubeconfig for a ServiceAccount that has only the given verbs on Leases."""

    def make(*verbs):
        def kubectl(*args):
            return tenure_sandbox.kubectl("-n", namespace, *args)

        accounts = api.collection(namespace, "serviceaccount")
        api.request(tenure_sandbox, "POST", accounts, {"metadata": {"name": "limited"}})
        if verbs:
            kubectl("create", "role", "limited", "--resource=leases", f"--verb={','.join(verbs)}")
            subject = f"--serviceaccount={namespace}:limited"
            kubectl("create", "rolebinding", "limited", "--role=limited", subject)
        token = api.token(tenure_sandbox, namespace, "limited")
        return write_kubeconfig(tmp_path / "limited", tenure_sandbox, token=token)

    return make
