"""Lists in a partial copy: hidden fields stay with their item, or the write is refused."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenure.runtime.types.merging import ABSENT, Clash, at, differences, merge, restore
from tenure.runtime.types.views import View

WHOLE = [{"name": "a", "image": "1", "env": "x"}, {"name": "b", "image": "1", "env": "y"}]


def test_items_are_matched_by_name_through_edits_and_reordering():
    view = [{"name": "a", "image": "1"}, {"name": "b", "image": "1"}]
    edited = [{"name": "b", "image": "2"}, {"name": "c", "image": "3"}, view[0]]
    assert restore(WHOLE, view, edited) == [WHOLE[1] | {"image": "2"}, edited[1], WHOLE[0]]


def test_items_that_cannot_be_told_apart_are_refused():
    view = [{"image": "1"}, {"image": "1"}]
    with pytest.raises(Clash):
        restore(WHOLE, view, [{"image": "1"}, {"image": "2"}])


LEAVES = st.one_of(st.integers(0, 2), st.lists(st.integers(0, 1), max_size=1))
MAPS = st.dictionaries(
    st.sampled_from("ab"),
    st.recursive(LEAVES, lambda below: st.dictionaries(st.sampled_from("ab"), below)),
)
SEEDED = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@SEEDED
@given(MAPS, MAPS)
def test_differences_are_exactly_where_two_objects_differ(old, new):
    paths = list(differences(old, new))
    assert bool(paths) == (old != new) and set(paths) == set(differences(new, old))
    assert all(at(old, path) != at(new, path) for path in paths)
    assert restore(old, old, new) == merge(old, new, old) == merge(old, old, new) == new


@SEEDED
@given(MAPS, MAPS)
def test_an_edit_of_metadata_alone_erases_nothing_that_it_does_not_name(data, edit):
    identity = {"apiVersion": "v1", "kind": "Thing", "metadata": {}}
    with suppress(Clash):
        restored = View(metadata_only=True).restore(identity | data, identity | edit)
        for path in differences(identity | data, restored):
            named = (at(edit, path[:length]) for length in range(1, len(path) + 1))
            assert (
                any(value is not ABSENT and not isinstance(value, dict) for value in named)
                or (at(edit, path) is not ABSENT and not isinstance(at(data, path), dict))
                or any(not isinstance(at(data, path[:n]), dict) for n in range(1, len(path)))
            )
