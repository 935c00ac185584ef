"""The record on ConfigMaps and Endpoints."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenure.election.core.record import Record
from tenure.election.lock.annotation import LEADER
from tenure.election.lock.formats import KINDS

(FORMAT,) = KINDS["configmaps"]


def decode(text):
    return FORMAT.decode({"metadata": {"annotations": {LEADER: text}}})


def test_it_is_written_as_client_go_writes_it():
    record = Record("a&_1", 15.0, "2026-03-01T10:00:00.123456Z", "2026-03-01T10:00:02.999999Z", 3)
    body = FORMAT.encode({"metadata": {"annotations": {"x": "y"}}, "data": {"k": "v"}}, record)
    text = (
        r'{"holderIdentity":"a\u0026_1","leaseDurationSeconds":15,'
        '"acquireTime":"2026-03-01T10:00:00Z","renewTime":"2026-03-01T10:00:02Z",'
        '"leaderTransitions":3}'
    )
    assert body == {"metadata": {"annotations": {"x": "y", LEADER: text}}, "data": {"k": "v"}}


@pytest.mark.parametrize(
    ("text", "holder", "duration", "transitions"),
    [
        ('{"holderIdentity":"py","leaseDurationSeconds":"17"}', "py", 17, 0),
        (
            '{"holderIdentity":"flink","leaseDuration":15.000000000,"leaderTransitions":4}',
            "flink",
            15,
            4,
        ),
        ('{"holderIdentity":"java","leaseDuration":"PT1M30S"}', "java", 90, 0),
        ('{"HolderIdentity":"istio","holderKey":"^x","leaderTransitions":"2"}', "istio", 0, 2),
        ('{"holderIdentity":"","leaseDurationSeconds":-1,"renewTime":null}', "", 0, 0),
        ('{"holderIdentity":null,"leaderTransitions":-1}', "", 0, 0),
        ("{}", "", 0, 0),
    ],
)
def test_other_clients_records_are_read(text, holder, duration, transitions):
    record, _, problem = decode(text)
    assert (record.holder, record.duration, record.transitions) == (holder, duration, transitions)
    assert not problem


@pytest.mark.parametrize(
    "text",
    [
        "",
        "master-1",
        '{"holderIdentity":"a"',
        "[]",
        pytest.param("[" * 100000, id="deep"),
        '{"leader":"a"}',
        '{"holderIdentity":7}',
        '{"holderIdentity":"a","leaseDurationSeconds":"soon"}',
        '{"holderIdentity":"a","leaseDurationSeconds":"nan"}',
    ],
)
def test_a_record_that_cannot_be_read_is_held(text):
    assert f"remove the annotation {LEADER}" in decode(text)[2]


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1), st.integers(1, 86400), st.integers(0, 2**31 - 1))
def test_what_is_written_is_read_back(holder, duration, transitions):
    record = Record(holder, duration, "2026-03-01T10:00:00Z", "2026-03-01T10:00:02Z", transitions)
    assert FORMAT.decode(FORMAT.encode({"metadata": {}}, record))[0] == record
