"""The `tenure_sandbox` fixture. pytest loads this on every run, so it imports little."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tenure.sandbox import Sandbox

# For `tenure.testing`, which shows its progress past the capture of the output.
active_config: pytest.Config | None = None


def pytest_configure(config: pytest.Config) -> None:
    global active_config
    active_config = config


@pytest.fixture(scope="session")
def tenure_sandbox() -> Iterator["Sandbox"]:
    """A real Kubernetes control plane, shared by all the tests of a run."""
    from tenure.sandbox import Sandbox

    with Sandbox() as sandbox:
        yield sandbox
