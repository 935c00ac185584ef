import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def _no_ambient_cluster():
    """Keep every test, and every process that it starts, away from this machine's cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", os.devnull)
        for name in ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "KUBERNETES_MASTER"):
            patch.delenv(name, raising=False)
        yield
