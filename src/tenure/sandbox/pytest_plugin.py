"""The `tenure_sandbox` fixture. pytest loads this on every run, so it imports little."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from tenure.sandbox.existing import ExistingCluster

if TYPE_CHECKING:
    from tenure.sandbox import Sandbox

# For `tenure.testing`, which shows its progress past the capture of the output.
active_config: pytest.Config | None = None


def pytest_configure(config: pytest.Config) -> None:
    global active_config
    active_config = config


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tenure").addoption
    add("--tenure-context", metavar="NAME", help="run trials on this kubeconfig context's cluster")
    add("--tenure-webhook-host", metavar="HOST", help="where that cluster reaches this machine")


@pytest.fixture(scope="session")
def tenure_sandbox(pytestconfig: pytest.Config) -> Iterator["Sandbox | ExistingCluster"]:
    """A real Kubernetes control plane, shared by all the tests of a run."""
    if (context := pytestconfig.getoption("tenure_context")) is not None:
        yield ExistingCluster(context, webhook_host=pytestconfig.getoption("tenure_webhook_host"))
        return
    from tenure.sandbox import Sandbox

    with Sandbox() as sandbox:
        yield sandbox
