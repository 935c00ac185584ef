"""When a schedule's slots fall."""

from datetime import UTC, datetime, timedelta

import pytest

import tenure
from tenure.runtime.spec.timetable import Timetable


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def slots(timetable, last, now, catch_up=3600):
    while (slot := timetable.next_slot(last, now, catch_up)[0]) <= now:
        yield (last := slot)


@pytest.mark.parametrize("night", ["2027-03-27T12:00", "2027-10-30T12:00"])
@pytest.mark.parametrize("seconds", ["", "15"])
def test_a_daily_slot_runs_once_in_the_night_that_the_clocks_change(night, seconds):
    timetable = Timetable.parse(f"CRON_TZ=Europe/Berlin {seconds} 30 2 * * *", "UTC")
    assert len(list(slots(timetable, at(night), at(night) + timedelta(days=1), 86400))) == 1


def test_an_hour_that_repeats_has_its_slots_twice_and_in_order():
    timetable = Timetable.parse("*/30 * * * *", "Europe/Berlin")
    found = list(slots(timetable, at("2027-10-30T23:45"), at("2027-10-31T02:00"), 86400))
    assert found == [at("2027-10-31T00:00") + timedelta(minutes=30 * n) for n in range(5)]


def test_after_a_long_outage_recent_slots_run_and_so_does_the_latest():
    last, now = at("2020-01-01T00:00"), at("2027-01-01T12:10")
    assert [s.minute for s in slots(Timetable.parse("*/20 * * * *", "UTC"), last, now)] == [
        20,
        40,
        0,
    ]
    assert Timetable.parse("@daily", "UTC").next_slot(last, now, 3600) == (at("2027-01-01"), True)


@pytest.mark.parametrize(
    ("cron", "zone"),
    [("0 3 * *", "UTC"), ("0 0 30 2 *", "UTC"), ("@daily", "../Mars"), ("", "UTC")],
)
def test_a_bad_schedule_is_refused_at_declaration(cron, zone):
    with pytest.raises(tenure.TenureError, match=r"is not a (schedule|time zone)"):
        tenure.Manager("a").schedule(cron, timezone=zone)


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        ("*/5 * MON", [1, 4, 6, 11]),
        ("2 * */3", [2, 3, 6, 9, 10]),
        ("*/5 * *", [1, 6, 11]),
        ("? * MON", [4, 11]),
        ("2 ? ?", [2]),
        ("*/1 * MON", [4, 11]),
        ("2,* * MON", [4, 11]),
        ("* * 1/2", [1, 4, 6, 8, 11]),
        ("* * fri/2", [1, 8]),
        ("2 * 1-5/4", [1, 2, 4, 8, 11]),
    ],
)
def test_the_day_fields_mean_what_they_mean_in_a_cronjob(days, expected):
    # January 2027 begins on a Friday.
    found = slots(Timetable.parse(f"0 0 {days}", "UTC"), at("2026-12-31"), at("2027-01-11"), 1e7)
    assert [slot.day for slot in found] == expected


@pytest.mark.parametrize("days", ["*/0 * *", "*/ * *", "*,99 * *", "?? * *", "* * * * *"])
def test_day_fields_that_a_cronjob_refuses_are_refused(days):
    with pytest.raises(tenure.TenureError, match="is not a schedule"):
        Timetable.parse(f"0 0 {days}", "UTC")
