"""The `tenure_sandbox` fixture. pytest loads this on every run, so it imports little."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tenure.sandbox import Sandbox


@pytest.fixture(scope="session")
def tenure_sandbox() -> Iterator["Sandbox"]:
    """A real Kubernetes control plane, shared by all the tests of a run."""
    from tenure.sandbox import Sandbox

    with Sandbox() as sandbox:
        yield sandbox
