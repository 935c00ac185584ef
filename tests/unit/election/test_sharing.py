"""The gate's rules whose breach needs a coincidence that a random search seldom finds."""

from itertools import count

import pytest
from msgspec import structs

from tenure import Manager, TenureError
from tenure.election.core.actions import Begin, End, Write
from tenure.election.core.layout import bucket_of
from tenure.election.core.machine import Phase
from tenure.election.core.record import Snapshot, State, TermAnnotation
from tenure.election.core.sharing import Bucket, Gate, bucket_to_ask_for
from tenure.election.core.timings import PRESETS

VERSIONS = count(2)
RELEASED = Snapshot("uid", 1, mark=TermAnnotation("earlier", State.RELEASED, 1, 1))


def member(name="a"):
    gate = Gate(2, name, PRESETS["kubernetes"], wait_after_create=False)
    for elector in (gate, *gate.buckets):
        elector.replied(0, 0, RELEASED, 0)
    return gate, gate.buckets[0]


def does(kind, elector, now):
    return next((each for each in elector.advance(now, now) if isinstance(each, kind)), None)


def stored(write, **record):
    record = structs.replace(write.record, **record)
    return Snapshot("uid", next(VERSIONS), record, repr(record), write.term)


def win(elector, now):
    elector.replied(now, 0, stored(does(Write, elector, now)), now)
    return does(Begin, elector, now)


def an_equal_write_of_another_member_is_not_ours():
    (a, _), (b, _) = member("a"), member("b")
    theirs = does(Write, b, 0)
    assert does(Write, a, 0.9)
    a.replied(1, 0, stored(theirs), 1)
    return not does(Begin, a, 1)


def a_claim_from_an_earlier_hold_begins_no_term():
    gate, bucket = member()
    assert win(gate, 0)
    # Between the two holds, another layout can have led with a higher token than this claim's.
    late = stored(does(Write, bucket, 9))
    gate.advance(10, 10)
    assert gate.phase is Phase.STANDBY and win(gate, 16)
    bucket.replied(16, 0, late, 9)
    return not does(Begin, bucket, 16)


def a_holder_that_came_and_went_unseen_ends_the_terms():
    (gate, bucket), (other, _) = member("a"), member("b")
    assert win(gate, 0) and win(bucket, 0)
    write = does(Write, other, 1)
    write = structs.replace(write, term=structs.replace(write.term, replaces=None))
    gate.replied(1, 0, stored(write, transitions=2), 1)
    gate.advance(1, 1)
    return bool(does(End, bucket, 1))


def no_term_uses_an_offset_that_the_gate_lacks():
    gate, bucket = member()
    assert win(gate, 0)
    bucket.views[0].token_offset = 1000
    waits = not does(Write, bucket, 1)
    gate.replied(3, 0, stored(does(Write, gate, 3)), 3)
    return waits and win(bucket, 3).token > 1000


def forget_the_writer(gate, *args, real=Gate.__init__, **options):
    real(gate, *args, **options)
    gate._writer = ""


@pytest.mark.parametrize(
    ("holds", "owner", "name", "broken"),
    [
        (an_equal_write_of_another_member_is_not_ours, Gate, "__init__", forget_the_writer),
        (a_claim_from_an_earlier_hold_begins_no_term, Bucket, "_follow_the_gate", lambda _: None),
        (a_holder_that_came_and_went_unseen_ends_the_terms, Gate, "_unbroken", lambda *_: True),
        (no_term_uses_an_offset_that_the_gate_lacks, Gate, "stored_offset", 10**9),
    ],
)
def test_a_rule_holds_and_its_mutation_is_caught(holds, owner, name, broken, monkeypatch):
    assert holds()
    monkeypatch.setattr(owner, name, broken)
    assert not holds()


def test_the_buckets_of_keys_never_change():
    assert [bucket_of(key, 12) for key in ("default/a", "billing/invoicer", "node-1")] == [8, 5, 1]


@pytest.mark.parametrize(
    ("owners", "askable", "index"),
    [("aabb", range(4), 3), ("aaab", range(4), 2), ("aacb", range(4), None), ("aabc", [0], None)],
)
def test_a_replica_asks_the_fullest_for_a_bucket_but_never_for_the_first(owners, askable, index):
    assert bucket_to_ask_for("c", owners, askable) == index


@pytest.mark.parametrize("shards", [0, 65, -1, 1.5, True, "many", None])
def test_a_bad_number_of_shards_is_refused(shards):
    with pytest.raises(TenureError, match="give 2 to 64"):
        Manager("a", shards=shards)
