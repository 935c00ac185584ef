"""A rolling update keeps its bounds and ends, however slowly pods come and go."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tenure.deployer.rolling import Bounds, Size, bounds, next_sizes

AMOUNTS = st.integers(0, 5) | st.integers(0, 100).map("{}%".format)


def test_surge_rounds_up_and_unavailability_down():
    assert bounds(10, {}) == Bounds(10, 13, 8)
    assert bounds(1, {"maxSurge": 0, "maxUnavailable": "25%"}) == Bounds(1, 1, 0)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 12), AMOUNTS, AMOUNTS, st.randoms(use_true_random=True))
def test_the_bounds_hold_until_the_end(desired, surge, unavailable, random):
    limits = bounds(desired, {"maxSurge": surge, "maxUnavailable": unavailable})
    old, new = Size(desired, desired, desired), Size(0, 0, 0)
    for _ in range(400):
        shrunk, grown = next_sizes(limits, old, new)
        assert old.existing + grown <= limits.most
        assert shrunk + new.available >= limits.fewest
        old = Size(shrunk, random.randint(shrunk, old.existing), shrunk)
        new = Size(grown, grown, random.randint(new.available, grown))
    assert (old.asked, new.available) == (0, desired)


def test_one_amount_that_leaves_room_makes_the_other_zero():
    assert bounds(8, {"maxSurge": 1}) == Bounds(8, 9, 8)
    assert bounds(8, {"maxUnavailable": "50%"}) == Bounds(8, 8, 4)
    assert bounds(8, {"maxSurge": "0%"}) == Bounds(8, 8, 6)
    assert bounds(8, {"maxUnavailable": 0}) == Bounds(8, 10, 8)
