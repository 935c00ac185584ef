"""A note is inherited only from the term just before."""

import pytest

from tenure.election.core.notes import Notes
from tenure.election.core.record import Record, Snapshot, TermAnnotation


def lock(version, holder, state, transitions=4, replaces=10):
    mark = TermAnnotation(holder or "a", state, 15, 1, replaces, note="hello")
    return Snapshot("uid", version, Record(holder, transitions=transitions), mark=mark)


@pytest.mark.parametrize(
    ("base", "now", "inherited"),
    [
        pytest.param(lock(11, "", "released"), 1, "hello", id="released"),
        pytest.param(lock(11, "b", "offered", 5), 1, "hello", id="offered"),
        pytest.param(lock(11, "", "released"), 15, "", id="another layout had time to work"),
        pytest.param(lock(19, "", "released", 5), 1, "", id="Go led in between"),
        pytest.param(lock(19, "", "released", replaces=18), 1, "", id="a write went unseen"),
    ],
)
def test_a_note_is_inherited_only_if_no_term_came_between(base, now, inherited):
    notes = Notes(lease=15)
    notes.saw(0, lock(10, "a", "held"))
    notes.leaving = "from an earlier term of ours"
    notes.claiming(now, base)
    assert (notes.inherited, notes.leaving) == (inherited, "")


def test_a_note_is_left_only_in_the_release_of_our_own_term():
    notes = Notes(lease=15)
    notes.leaving = "ours"
    bases = [lock(10, "a", "held"), lock(10, "b", "held"), lock(10, "a", "reserved")]
    assert [notes.left_by("a", base) for base in bases] == ["ours", "", ""]
