"""`explore` on the catalog and the deployer. `benchmarks.exploring` runs all of their cases."""

import pytest
from support.stories import catalog, deployer

from tenure.testing import explore


@pytest.mark.parametrize(
    ("built_in", "cases"), [(catalog, "crash:*:secrets:*"), (deployer, "c*:create:*:1")]
)
def test_a_built_in_controller_survives_a_failover(tenure_sandbox, built_in, cases):
    with built_in() as (build, story):
        assert explore(build, tenure_sandbox, story, only=cases).passed
