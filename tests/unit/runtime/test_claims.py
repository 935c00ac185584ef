"""What a schedule does next, and how far it trusts its records."""

from datetime import UTC, datetime, timedelta

import pytest

import tenure
from tenure.runtime.program.rights import rights
from tenure.runtime.schedules import sheets
from tenure.runtime.schedules.claims import Claim, Situation, decide, for_object, latest
from tenure.runtime.schedules.sheets import Origin, Sheet
from tenure.runtime.spec.timetable import Timetable

HOURLY = Timetable.parse("@hourly", "UTC")
TIMES = str(HOURLY)


def at(hours):
    return datetime(2027, 1, 1, tzinfo=UTC) + timedelta(hours=hours)


def claim(hours, state="finished", times=TIMES, **more):
    return Claim(at(hours), state, times, **more)


def mine(hours, times=TIMES):
    return claim(hours, "started", times, nonce="me")


RETRY, CUT = {"retry": True}, "ScheduleInterrupted"
# It is 5:30. The last claim, what else holds, the claim to store, when to go on, and the event.
STEPS = {
    "not due": (claim(5), {}, claim(5), 6, None),
    "due": (claim(4), {}, mine(5), "run", None),
    "forced": (claim(5), {"forced": True}, mine(6), "run", None),
    "long missed": (claim(1), {}, mine(5), "run", "SlotsSkipped"),
    "unknown state": (claim(4, "new"), {}, mine(5), "run", None),
    "first seen": (claim(4.5, "declared", ""), {}, mine(5), "run", None),
    "changed": (claim(1, times="x"), {}, claim(5.5, "declared"), 6, None),
    "paused": (claim(1), {"timetable": None}, claim(5.5, "declared", "off"), None, None),
    "resumed": (claim(1, "declared", "off"), {}, claim(5.5, "declared"), 6, None),
    "answer lost": (mine(5), {}, mine(5), "run", None),
    "cut short": (claim(5, "started"), {}, claim(5, "interrupted"), 5.5, CUT),
    "cut short, retry": (claim(5, "started"), RETRY, mine(5), "run", CUT),
    "cut short, new times": (claim(5, "started", "x"), RETRY, mine(5, "x"), "run", CUT),
    "cut short long ago": (claim(1, "started"), RETRY, claim(1, "interrupted"), 5.5, CUT),
    "failed for good": (claim(5, "failed"), RETRY, claim(5, "failed"), 6, None),
    "retried": (claim(5, "retrying"), RETRY, mine(5), "run", None),
    "latest retried": (claim(5, "retrying"), RETRY | {"catch_up": 0}, mine(5), "run", None),
    "backs off": (claim(5, "retrying"), RETRY | {"retry_at": at(7)}, claim(5, "retrying"), 7, None),
    "given up": (claim(1, "retrying"), RETRY, claim(1, "failed"), 5.5, "ScheduleFailed"),
    "retry removed": (claim(5, "retrying"), {}, claim(5, "failed"), 5.5, "ScheduleFailed"),
}


@pytest.mark.parametrize(("last", "given", "stored", "then", "event"), STEPS.values(), ids=STEPS)
def test_the_next_step(last, given, stored, then, event):
    usual = {"now": at(5.5), "timetable": HOURLY, "catch_up": 3600, "nonce": "me"}
    step = decide(last, Situation(**usual | given))
    assert step.claim == stored and (step.warning and step.warning[0]) == event
    assert (step.run, step.until) == ((True, None) if then == "run" else (False, then and at(then)))


@pytest.mark.parametrize(
    ("stored", "winner"),
    [(None, 3), (claim(1), 3), (claim(3, "started"), 3), (claim(5, "declared"), 3), (claim(4), 4)],
)
def test_only_a_later_claim_outranks_what_a_term_knows(stored, winner):
    assert latest(stored, claim(3)) == claim(winner)


def test_a_new_object_of_an_old_name_has_none_of_the_earlier_slots():
    assert for_object(claim(1, uid="a"), "b", at(3)) == claim(3, "declared", "", uid="b")
    assert for_object(claim(4, uid="a"), "b", at(3)).slot == at(4)
    assert for_object(claim(1), "b", at(3)) == claim(1, uid="b")


@pytest.mark.parametrize(
    ("data", "owned", "expected"),
    [
        ({"home": "u", "cluster": "here"}, ["slot", "state"], Origin.WRITTEN),
        ({}, ["slot", "state"], Origin.WRITTEN),
        ({"home": "u", "cluster": "here"}, ["state"], Origin.PUT_BACK),
        ({"home": "x", "cluster": "there"}, ["state"], Origin.PUT_BACK),
        ({"home": "x", "cluster": "here"}, ["slot", "state"], Origin.PUT_BACK),
        ({"home": "x", "cluster": ""}, None, Origin.PUT_BACK),
        ({"home": "x", "cluster": "there"}, ["slot", "state"], Origin.MOVED),
        ({"home": "x", "cluster": "there"}, None, Origin.MOVED),
    ],
)
def test_a_copy_is_told_from_what_was_written(data, owned, expected):
    fields = {"f:data": {f"f:{key}": {} for key in owned or ()}}
    entry = {"manager": "me" if owned else "kubectl", "fieldsV1": fields}
    stored = {"data": data, "metadata": {"uid": "u", "managedFields": [entry]}}
    assert sheets.origin(stored, "me", "here") is expected


def test_an_older_copy_has_no_slots_from_before_it_was_found():
    sheet = Sheet(at(0), {"a": claim(1, "started")})
    assert sheets.trusted(sheet, Origin.PUT_BACK, at(5)) == Sheet(
        at(5), {"a": claim(5, "declared")}
    )


def test_a_record_of_version_1_is_read_and_written_as_it_was():
    data = {"slot": "2027-01-01T01:00:00Z", "state": "started", "nonce": "n", "times": TIMES}
    sheet = sheets.decode(data | {"object": "", "version": "1"})
    assert sheet.claims == {"": claim(1, "started", nonce="n")}
    assert sheets.encode(sheet) == data | {"version": "1"}


def test_a_schedule_has_rights_only_on_its_own_configmaps():
    manager = tenure.Manager("job")
    manager.schedule("@daily", each="secrets", name="check")(lambda obj, ctx: None)
    granted = rights(manager.declarations, "home", "job", mounted=False)
    (grant,) = (each for each in granted if each.resource == "configmaps")
    assert grant.names and all(name.startswith("job.check") for name in grant.names)
