"""From a controller's log to what happened, and to who leads."""

import json
import tracemalloc
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenure.inspection.analysis.elections import elections
from tenure.inspection.evidence import Evidence, Lock, Source, What
from tenure.inspection.sources.logs import reader as logs
from tenure.inspection.sources.logs.reader import LogReader
from tenure.inspection.sources.logs.years import settle_years

TEN = datetime(2026, 3, 1, 10, tzinfo=UTC).timestamp()
WON = "successfully acquired lease ns/a"
LOST = "failed to renew lease ns/a: timed out waiting for the condition"
TRYING = "attempting to acquire leader lease ns/a..."
URL = 'Get "https://10.0.0.1/apis/coordination.k8s.io/v1/namespaces/ns/leases/a?timeout=5s"'
UNREAD = f"error retrieving resource lock ns/a: {URL}"
REFUSED = f"{UNREAD}: dial tcp 10.0.0.1:443: connect: connection refused"
DENIED = 'leases.coordination.k8s.io "a" is forbidden: User "op" cannot get resource "leases"'
KLOG = "I0301 10:00:00.000000       1 leaderelection.go:260] "


def at(second, message):
    return f"{datetime.fromtimestamp(TEN + second, UTC).isoformat()} {message}"


def event(message):
    return (
        'Event(v1.ObjectReference{Kind:"Lease", Namespace:"ns", Name:"a", UID:"1"}): '
        f"type: 'Normal' reason: 'LeaderElection' {message}"
    )


def held(holder):
    return f"lock is held by {holder} and has not yet expired"


def read(*lines, evidence=None, pod=None):
    evidence = evidence or Evidence()
    reader = LogReader(evidence, Source(f"{pod or 'the'}.log"), pod)

    def found():
        return len(evidence.events) + len(evidence.unplaced) + len(evidence.clues)

    before = found()
    for line in lines:
        reader.feed(line + "\n")
    assert reader.close() == (found() > before)
    return evidence


def leader(evidence=None, **by_pod):
    evidence = evidence or Evidence()
    for pod, lines in by_pod.items():
        read(*lines, evidence=evidence, pod=pod)
    (election,) = elections(evidence)
    return election.holder, election.pod_name


@pytest.mark.parametrize(
    "line",
    [
        '{"level":"info","ts":"2026-03-01T10:00:00Z","msg":"Successfully acquired lease",'
        '"lock":"ns/a"}',
        json.dumps({"ts": TEN * 1000, "msg": WON + "\n", "v": 0}),
        json.dumps({"ts": TEN, "msg": WON}),
        json.dumps({"timestamp": "2026-03-01T11:00:00+01:00", "message": WON}),
        f"2026-03-01T10:00:00Z\t\x1b[34mINFO\x1b[0m\t{WON}",
        '2026-03-01T10:00:00.000+0000\tINFO\tSuccessfully acquired lease\t{"lock": "ns/a"}',
        f"1.7723592e+09\tINFO\t{WON}",
        f"2026/03/01 10:00:00 {WON}",
        f'time=2026-03-01T10:00:00.000Z level=INFO msg="{WON}"',
        f"2026-03-01T10:00:00.000000000Z {KLOG}{WON}\r",
        f'[pod/op-0/manager] 2026-03-01T10:00:00Z {KLOG}"Successfully acquired lease" lock="ns/a"',
        f"2026-03-01T10:00:00.000000000+00:00 stderr F {KLOG}{WON}",
        json.dumps({"log": f"{KLOG}{WON}\n", "stream": "stderr", "time": "2026-03-01T10:00:00Z"}),
        json.dumps({"log": json.dumps({"msg": WON}), "time": "2026-03-01T10:00:00Z"}),
    ],
)
def test_every_envelope_gives_the_same_event(line):
    (found,) = read(line).events
    assert (found.namespace, found.name, found.what) == ("ns", "a", What.ACQUIRED)
    assert (found.time, found.year_known) == (TEN, True)


@pytest.mark.parametrize(
    ("message", "what", "holder", "cause"),
    [
        ("attempting to acquire leader lease  ns/a...", "campaigning", None, None),
        ("attempting to acquire leader lease...", "campaigning", None, None),
        ("failed to acquire lease ns/a", "campaigning", None, None),
        ("successfully renewed lease ns/a", "renewed", None, None),
        (held("b_1"), "seen leading", "b_1", None),
        (LOST, "stopped", None, "timeout"),
        ("failed to renew lease ns/a", "stopped", None, None),
        ("failed to renew lease ns/a: context canceled", "stopped", None, "clean stop"),
        (REFUSED, "error", None, "connection refused"),
        (f"{UNREAD}: EOF", "error", None, None),
        (f"{UNREAD}: context deadline exceeded", "error", None, "timeout"),
        (f"error initially creating leader election record: {DENIED}", "error", None, "forbidden"),
        ("Failed to update lock: i/o timeout", "error", None, "timeout"),
        ("Failed to update lock optimitically: i/o timeout, falling", "error", None, "timeout"),
        ("Failed to release lock: the object has been modified", "error", None, None),
        ('"Attempting to acquire leader lease..." lock="ns/a"', "campaigning", None, None),
        ('"Failed to acquire lease" lock="ns/a"', "campaigning", None, None),
        ('"Successfully renewed lease" lock="ns/a"', "renewed", None, None),
        (
            '"Failed to renew lease" lock="ns/a" err="context canceled"',
            "stopped",
            None,
            "clean stop",
        ),
        (
            '"Lease is held by and has not yet expired" lock="ns/a" holder="b"',
            "seen leading",
            "b",
            None,
        ),
        (
            f'"Error retrieving lease lock" err={json.dumps(DENIED)} lock="ns/a"',
            "error",
            None,
            "forbidden",
        ),
        ('"Error initially creating lease lock" err="x" lock="ns/a"', "error", None, None),
        ('"Failed to update lease" err="timed out" lock="ns/a"', "error", None, "timeout"),
        ('"Failed to release lease" err="x" lock="ns/a"', "error", None, None),
        ('"Lease lock not found" lock="ns/a"', "campaigning", None, None),
        ('"Lease has expired" lock="ns/a"', "campaigning", None, None),
        ('"Lease is marked as \'end of term\'" lock="ns/a"', "error", None, None),
        ('"problem running manager" error="leader election lost"', "stopped", None, None),
        ("leaderelection lost", "stopped", None, None),
        ("leader election lock obtained: a", "acquired", None, None),
        ("Became the leader.", "acquired", None, None),
        ("leader b has successfully acquired lease", "renewed", "b", None),
        (event("b stopped leading"), "stopped", "b", None),
    ],
)
def test_every_wording_is_understood(message, what, holder, cause):
    _, found = read(KLOG + WON, KLOG + message).events
    assert (found.namespace, found.name) == ("ns", "a")
    assert (found.what, found.holder, found.cause) == (what, holder, cause)


@pytest.mark.parametrize(
    "line",
    [
        KLOG + event("b became leader"),
        json.dumps({"msg": event("b became leader")}),
        f"level=info msg={json.dumps(event('b became leader'))}",
        f'{KLOG}"Event occurred" object="ns/a" kind="Lease" reason="LeaderElection" '
        'message="b became leader"',
        'DEBUG\tevents\tb became leader\t{"object": {"kind":"Lease","namespace":"ns","name":"a"},'
        ' "reason": "LeaderElection"}',
        'Could not construct reference to: \'&v1.Lease{TypeMeta:v1.TypeMeta{Kind:""}, ObjectMeta:'
        'v1.ObjectMeta{Name:"a", GenerateName:"", Namespace:"ns"}}\' due to: \'selfLink was '
        "empty'. Will not report event: 'Normal' 'LeaderElection' 'b became leader'",
    ],
)
def test_a_logged_event_names_the_holder_and_the_object(line):
    (found,) = read(line).events
    assert (found.namespace, found.name, found.holder, found.kind) == ("ns", "a", "b", "leases")


def test_an_event_cut_short_belongs_to_the_lock_named_next():
    unsent = "to: '…'. Will not report event: 'Normal' 'LeaderElection' 'b became leader'"
    assert leader(read(KLOG + unsent, KLOG + WON)) == ("b", None)


def test_a_leader_without_a_lock_is_reported_and_not_dropped():
    (gap,) = read("INFO:root:leader b has successfully acquired lease").gaps
    assert "b led, but not on which lock" in gap.message


def test_lookalikes_are_no_elections():
    kubelet = f'{KLOG}"Failed to update lease" err={json.dumps(URL)}'
    assert not read(kubelet, "raft: 8e9e became leader at term 2", "lock acquired").events


def test_markers_and_prefixes_say_whose_line_it_is():
    found = read(
        "==== START logs for container c of pod ops/one ====",
        WON,
        "==== END logs for container c of pod ops/one ====",
        "[pod/two/c] successfully acquired lease ns/b",
        "[pod/three/c] successfully acquired lease ns/c",
        "[pod/two/c] leader election lost",
        WON,
    ).events
    assert [(h.pod, h.name) for h in found] == [
        ("one", "a"),
        ("two", "b"),
        ("three", "c"),
        ("two", "b"),
        (None, "a"),
    ]


def test_partial_lines_are_joined_by_stream():
    parts = [
        "stderr P successfully acq",
        "stdout F other",
        "stderr P uired le",
        "stderr F ase ns/a",
    ]
    (found,) = read(*(at(i, part) for i, part in enumerate(parts))).events
    assert (found.what, found.time) == (What.ACQUIRED, TEN)


@pytest.mark.parametrize(
    ("second", "last", "cause"),
    [
        (20, LOST, "connection refused"),
        (500, LOST, "timeout"),
        (20, "failed to renew lease ns/a: context canceled", "clean stop"),
    ],
)
def test_a_stop_takes_the_cause_of_the_errors_just_before(second, last, cause):
    ending = [f"{UNREAD}: context deadline exceeded", event("b stopped leading"), last]
    ending.append("leader election lost")
    found = read(at(0, WON), at(10, REFUSED), *(at(second, line) for line in ending)).events
    assert [h.cause for h in found if h.what is What.STOPPED] == [cause] * 3


def test_a_standby_that_shuts_down_has_lost_nothing():
    found = read(at(0, TRYING), at(9, "leader election lost")).events
    assert [h.what for h in found] == [What.CAMPAIGNING]


def test_interleaved_runs_fold_until_something_changes():
    pair = (held("b"), "failed to acquire lease ns/a")
    lines = [at(i, line) for i in range(1, 51) for line in pair]
    lines += [at(60, held("c")), at(61, held("b")), at(1000, held("b"))]
    assert [(h.holder, h.count, h.until) for h in read(*lines).events] == [
        ("b", 50, TEN + 50),
        (None, 50, TEN + 50),
        ("c", 1, None),
        ("b", 1, None),
        ("b", 1, None),
    ]


@pytest.mark.slow
def test_past_the_limit_the_newest_are_kept_and_memory_stays_level(monkeypatch):
    monkeypatch.setattr(logs, "KEPT", 50)
    evidence, sizes = Evidence(), []
    reader = LogReader(evidence, Source("big.log"))
    reader.feed(at(0, WON) + "\n")
    tracemalloc.start()
    for start in range(0, 3000, 500):
        reader.feed("".join(f"failed to acquire lease ns/{start + i}\n" for i in range(500)))
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    reader.close()
    assert sizes[-1] < 1.5 * sizes[1]
    assert (evidence.events[0].what, evidence.events[-1].name) == (What.ACQUIRED, "2999")
    assert "2,950 oldest entries" in evidence.gaps[0].message


def test_a_detail_is_short_and_holds_no_credential():
    error = (
        'Get "https://me:hunter2@api/x?k=hunter2": Bearer hunter2 token=hunter2 \x07' + "x" * 999
    )
    (found,) = read(f"error retrieving resource lock ns/a: {error}").events
    assert found.detail.startswith('Get "https://api"')
    assert "hunter2" not in found.detail
    assert found.detail.isprintable()
    assert len(found.detail) <= 240


def test_a_log_is_dated_by_its_last_line_on_any_subject():
    (found,) = read(at(0, WON), at(900, "reconciled") + "\ngoroutine 1 [running]:").events
    assert found.source.newest == TEN + 900


NEW_YEAR = [f"I{day} 1 x.go:1] {WON}" for day in ("1231 23:59:50.0", "0101 00:00:10.0")]


def test_klog_takes_its_year_from_other_evidence():
    evidence = read("2020-01-02T00:00:00Z " + TRYING, evidence=read(*NEW_YEAR))
    settle_years(evidence)
    midnight = datetime(2020, 1, 1, tzinfo=UTC).timestamp()
    found = [(h.time, h.year_known) for h in evidence.events[:2]]
    assert found == [(midnight - 10, True), (midnight + 10, True)]


@pytest.mark.parametrize("days", [("1231", "0101"), ("0228", "0301"), ("0229", "0301")])
def test_without_a_year_lines_keep_their_order_and_spacing(days):
    evidence = read(f"I{days[0]} 23:59:50.0 {WON}", f"I{days[1]} 00:00:10.0 {WON}")
    settle_years(evidence)
    first, second = evidence.events
    assert (second.time - first.time, first.year_known, second.year_known) == (20, False, False)


def test_a_new_leader_is_not_named_after_the_one_it_waited_for():
    assert leader(two=[at(0, TRYING), at(9, held("one_1")), at(10, WON)]) == (None, "two")


def test_a_quick_handover_keeps_each_holder_with_its_pod():
    one = [at(0, event("one_1 became leader")), at(0, WON)]
    assert leader(one=one, two=[at(1, WON)]) == (None, "two")


def test_a_standby_names_the_leader_and_later_its_successor():
    standby = [at(1, TRYING), at(2, held("one_1"))]
    assert leader(one=[at(0, WON)], two=standby) == ("one_1", "one")
    assert leader(one=[at(0, WON)], two=[*standby, at(60, held("x_1"))]) == ("x_1", None)


def test_a_stop_stands_though_standbys_wait_for_the_lease():
    standby = [at(1, TRYING), at(2, held("one_1")), at(40, held("one_1"))]
    assert leader(one=[at(0, WON), at(30, LOST)], two=standby) == (None, None)


def test_another_pods_stop_in_the_same_file_does_not_end_the_term():
    lines = [("one", 0, WON), ("two", 30, WON), ("one", 31, LOST)]
    assert leader(read(*(f"[pod/{p}/c] {at(s, text)}" for p, s, text in lines))) == (None, "two")


@pytest.mark.parametrize(("second", "expected"), [(-100, ("id", "one")), (50, (None, "one"))])
def test_a_log_outranks_a_saved_record_only_when_it_is_later(second, expected):
    lock = Lock(Source("lease.yaml"), "ns", "a", "leases", "id", 15, TEN - 100, TEN)
    assert leader(Evidence(locks=[lock]), one=[at(second, WON)]) == expected


PIECES = [WON, LOST, TRYING, REFUSED, held("b"), event("b became leader"), "leaderelection lost"]
PIECES += [
    KLOG,
    "I1399 99:00:00 ",
    at(0, ""),
    at(9, "stderr P "),
    '{"ts":1e999,"msg":"',
    '"}',
    "\n",
]


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25).map("".join))
def test_mangled_lines_still_give_whole_elections(text):
    evidence = read(text)
    settle_years(evidence)
    assert all(election.name and election.events for election in elections(evidence))
