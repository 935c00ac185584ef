from datetime import timedelta

import pytest

from tenure.election.core.timings import PRESETS, Timings, choose_timings


def test_a_duration_replaces_only_its_own_part_of_the_preset():
    assert choose_timings("openshift", "2m30s", None, timedelta(seconds=5)) == Timings(150, 107, 5)


def test_a_failed_renewal_is_retried_within_a_retry_period_however_long_the_deadline():
    assert Timings(600, 400, 0.5).shortest_retry == 0.5


@pytest.mark.parametrize(
    ("preset", "outage"),
    [("kubernetes", 7.78), ("fast", 3.89), ("openshift", 78.6), ("single-node", 174.6)],
)
def test_the_outage_that_a_preset_survives(preset, outage):
    assert PRESETS[preset].outage_survived == pytest.approx(outage)
