"""What a new lock's past says of earlier terms, and which locks of one name are rivals."""

import pytest

from tenure.election.core.past import unfinished
from tenure.election.core.record import Record, Snapshot, TermAnnotation
from tenure.election.core.rivals import Rivals
from tenure.election.core.timings import PRESETS


def lock(holder="", state="", serial=1, copied_by="", **fields):
    mark = TermAnnotation(holder or "a", state, 15, serial, **fields) if state else None
    return Snapshot("uid", 9, Record(holder, 15), mark=mark, copied_by=copied_by)


STATES = {
    "blank": Snapshot("uid", 9),
    "held": lock("a", "held"),
    "released": lock("", "released"),
    "copy": lock("", "released", copied_by="kubectl"),
    "go": lock("go"),
    "go-released": lock(),
    "first": lock("b", "reserved", first=True),
}


@pytest.mark.parametrize(
    ("past", "waits"),
    [
        ("ADDED first", False),
        ("MODIFIED first", False),
        ("ADDED blank, MODIFIED first", False),
        ("MODIFIED blank, MODIFIED first", True),
        ("DELETED held, ADDED first", True),
        ("DELETED go, ADDED first", True),
        ("MODIFIED held, MODIFIED blank, DELETED blank, ADDED first", True),
        ("MODIFIED held, MODIFIED released, DELETED released, ADDED first", False),
        ("MODIFIED held, MODIFIED copy, DELETED copy, ADDED first", True),
        ("MODIFIED go, MODIFIED go-released, MODIFIED first", False),
        ("DELETED held, ADDED go, MODIFIED go-released, MODIFIED first", True),
    ],
)
def test_only_an_unfinished_term_is_waited_out(past, waits):
    changes = [(kind, STATES[name]) for kind, name in map(str.split, past.split(","))]
    assert bool(unfinished(changes)) == waits


@pytest.mark.parametrize(
    ("mine", "theirs", "rival"),
    [
        ((), (), False),
        (("*",), (), True),
        ((), ("*",), True),
        (("a", "b"), ("b",), True),
        (("a",), ("b",), False),
        (("there",), (), True),
    ],
)
def test_a_namesake_is_a_rival_if_the_scopes_overlap(mine, theirs, rival):
    rivals = Rivals("here", mine, PRESETS["kubernetes"], vigilant=False)
    for now in (0, 1):
        rivals.surveyed(now, now, {"there": lock("x", "held", now, scope=theirs)})
    assert bool(rivals.live) == rival


def test_a_rival_that_stays_silent_is_waited_out_even_if_it_vanishes():
    rivals = Rivals("here", ("*",), PRESETS["kubernetes"], vigilant=False)
    for now, found in enumerate([{"there": STATES["held"]}] * 2 + [{}]):
        rivals.surveyed(now, now, found)
    assert rivals.free_at == 15
