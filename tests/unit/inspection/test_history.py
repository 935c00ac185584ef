"""`tenure history`, from a must-gather's worth of logs, events and a record."""

import json

import pytest
from support.objects import at, lease, meta

from tenure.cli import main


def event(seconds, message, kind="Lease"):
    lock = {"kind": kind, "namespace": "ns", "name": "x"}
    fields = {"reason": "LeaderElection", "message": message, "lastTimestamp": at(seconds)}
    return meta("Event", "e", "ns") | fields | {"involvedObject": lock}


def log(pod, *lines):
    return "".join(f"[pod/{pod}/main] {at(time)} {message}\n" for time, message in lines)


@pytest.fixture
def history(tmp_path, capsys):
    def history(*flags, objects=(), logs=""):
        files = {"objects.json": objects and json.dumps({"kind": "List", "items": objects})}
        paths = []
        for name, text in (files | {"pods.log": logs}).items():
            if text:
                paths.append(tmp_path / name)
                paths[-1].write_text(text)
        assert main(["history", *flags, "--from", *map(str, paths)]) == 0
        return capsys.readouterr().out

    return history


REFUSED = "error retrieving resource lock ns/x: dial tcp 192.0.2.1:443: connect: connection refused"
LOGS = {
    "objects": [
        event(0, "op-a_1 became leader"),
        event(0, "op-a_1 became leader", "ConfigMap"),
        event(120, "op-b_2 became leader"),
        event(200, "op-b_2 stopped leading"),
        event(201, "op-c_3 became leader"),
        lease("x", "op-a_4", renewed=400, acquired=300),
    ],
    "logs": log(
        "op-a",
        (0.25, "successfully acquired lease ns/x"),
        (92, REFUSED),
        (94, REFUSED),
        (100, "failed to renew lease ns/x: timed out waiting for the condition"),
    )
    + log("op-b", (200, "failed to renew lease ns/x: context canceled")),
}


def test_records_events_and_logs_make_one_timeline(history):
    (found,) = json.loads(history("ns/x", "-o", "json", **LOGS))
    keys = ("holder", "gapSeconds", "cause", "ongoing")
    assert [tuple(map(term.get, keys)) for term in found["terms"]] == [
        ("op-a_1", None, "connection refused", False),
        ("op-b_2", 20, "clean stop", False),
        ("op-c_3", 1, None, False),
        ("op-a_4", None, None, True),
    ]
    assert found["terms"][0]["start"] == "2024-03-01T10:00:00.250000Z"
    assert [(e["pod"], e["count"]) for e in found["errors"]] == [("op-a", 2)]


def test_each_replica_has_one_lane(history, monkeypatch):
    monkeypatch.setenv("COLUMNS", "48")
    assert history(**LOGS).splitlines()[2:5] == [
        "op-a |=========x...................============|",
        "op-b |...........=========.....................|",
        "op-c |....................=?????????...........|",
    ]


def test_an_overlap_is_a_negative_gap(history):
    events = [event(0, "a became leader"), event(20, "b became leader")]
    (found,) = json.loads(history("-o", "json", objects=[*events, event(30, "a stopped leading")]))
    assert found["terms"][1]["gapSeconds"] == -10


@pytest.mark.parametrize(
    ("holder", "ends"), [("op-1_x", True), ("op-10_x", False), ("op-1-abcde_x", False)]
)
def test_a_pods_loss_ends_no_term_of_a_pod_with_a_longer_name(history, holder, ends):
    lost = log("op-1", (30, "failed to renew lease ns/x: context canceled"))
    (found,) = json.loads(
        history("-o", "json", objects=[event(0, f"{holder} became leader")], logs=lost)
    )
    assert found["terms"][0]["end"] == ("2024-03-01T10:00:30Z" if ends else None)


def test_a_year_that_nothing_gives_is_not_invented(history):
    line = "I0301 10:00:00.000000       1 leaderelection.go:260] successfully acquired lease ns/x\n"
    (found,) = json.loads(history("-o", "json", logs=line))
    assert found["terms"][0]["start"] == "--03-01T10:00:00Z"
