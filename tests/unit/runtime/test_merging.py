"""Lists in a partial copy: hidden fields stay with their item, or the write is refused."""

import pytest

from tenure.runtime.types.merging import Clash, restore

WHOLE = [{"name": "a", "image": "1", "env": "x"}, {"name": "b", "image": "1", "env": "y"}]


def test_items_are_matched_by_name_through_edits_and_reordering():
    view = [{"name": "a", "image": "1"}, {"name": "b", "image": "1"}]
    edited = [{"name": "b", "image": "2"}, {"name": "c", "image": "3"}, view[0]]
    assert restore(WHOLE, view, edited) == [WHOLE[1] | {"image": "2"}, edited[1], WHOLE[0]]


def test_items_that_cannot_be_told_apart_are_refused():
    view = [{"image": "1"}, {"image": "1"}]
    with pytest.raises(Clash):
        restore(WHOLE, view, [{"image": "1"}, {"image": "2"}])
