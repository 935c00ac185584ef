"""Evidence that disagrees with itself, or proves less than it seems to."""

import json

import pytest
import yaml
from support.objects import at, lease, legacy, node, pod

from tenure.cli import main

LOCK = lease("op", "op-a_1")
HEARTBEAT = lease("n", "n", 1, "kube-node-lease")
WON, RENEWED = "successfully acquired lease ns/op", "successfully renewed lease ns/op"
LOST = "failed to renew lease ns/op: timed out waiting for the condition"
ATTEMPT = "attempting to acquire leader lease ns/op..."


@pytest.fixture
def run(tmp_path, capsys):
    """Each text or list of objects is a file. Gives the JSON, and standard error."""

    def run(command, *files):
        paths = [tmp_path / f"file-{index}" for index in range(len(files))]
        for path, content in zip(paths, files, strict=True):
            path.write_text(content if isinstance(content, str) else yaml.dump_all(content))
        main([command, "-o", "json", "--from", *map(str, paths)])
        out, err = capsys.readouterr()
        return json.loads(out), err

    return run


@pytest.fixture
def leader(run):
    def leader(*files):
        (row,), notes = run("leaders", *files)
        return (row["state"], row["holder"], row["pod"]), notes

    return leader


@pytest.fixture
def rules(run):
    return lambda *files: [finding["rule"] for finding in run("doctor", *files)[0]]


def log(name, *lines):
    return "".join(f"[pod/{name}/main] {at(time)} {message}\n" for time, message in lines)


def renewals(name, start, end):
    return log(name, (start, WON), *((time, RENEWED) for time in range(start + 10, end + 1, 10)))


def gauge(name):
    return f'leader_election_master_status{{name="op",namespace="ns",pod="{name}"}} 1\n'


def scrape(command, value=1):
    return f'$ oc {command}\nleader_election_master_status{{name="op"}} {value}\n'


def test_a_gauge_of_another_pod_does_not_replace_the_holder(leader, rules):
    files = [LOCK, HEARTBEAT], gauge("op-b")
    row, notes = leader(*files)
    assert row == ("active", "op-a_1", None)
    assert "op-b leads, and not its holder" in notes
    assert rules(*files) == ["wrong-leader"]
    assert rules([lease("op", "op-a_1", acquired=-20), HEARTBEAT], gauge("op-b")) == []


@pytest.mark.parametrize(
    ("holder", "name", "shown"),
    [
        ("op-a_1", "op-a", "op-a"),
        ("cp-1_1", "op-cp-1", "op-cp-1"),
        ("0b6f3c1e-5d7a-4c1b-9a53-2f4e8d6c7b10", "op-a", "op-a"),
        ("worker-1_1", "op-a", None),
    ],
)
def test_a_gauge_that_may_be_the_holders_is_no_finding(leader, rules, holder, name, shown):
    files = [lease("op", holder), HEARTBEAT], gauge(name)
    assert (leader(*files)[0], rules(*files)) == (("active", holder, shown), [])


@pytest.mark.parametrize("line", [LOST, ATTEMPT])
def test_a_holder_that_stopped_after_its_last_renewal_is_not_active(leader, line):
    row, notes = leader([LOCK], log("op-a", (12, line)))
    assert row[:2] == ("unknown", "op-a_1")
    assert "its holder stopped leading" in notes
    assert leader([LOCK], log("op-b", (12, line)))[0][0] == "active"
    assert leader([LOCK, HEARTBEAT], log("op-a", (-700, line)))[0][0] == "active"


@pytest.mark.parametrize(
    ("old", "acquired", "kind", "found"),
    [
        (-40, -9000, "configmapsleases", []),
        (-40, -9999, "leases", ["legacy-lock"]),
        (-8000, -9000, "leases", ["legacy-lock"]),
    ],
)
def test_a_dual_lock_read_by_two_commands_is_one_lock(run, rules, old, acquired, kind, found):
    first = yaml.dump(legacy("op", "op-a_1", old, acquireTime=at(acquired)))
    second = yaml.dump(lease("op", "op-a_1", acquired=-9000))
    paste = f"$ oc get cm op -o yaml\n{first}$ oc get lease op -o yaml\n{second}"
    assert (run("leaders", paste)[0][0]["kind"], rules(paste)) == (kind, found)


def test_two_pods_that_renew_side_by_side_are_a_split(run, leader, rules):
    logs = renewals("op-a", 0, 300) + renewals("op-b", 120, 300)
    row, notes = leader(logs)
    assert row == ("split", None, None)
    assert notes == "tenure: ns/op: split between op-a (in logs) and op-b (in logs)\n"
    assert rules(logs) == ["split-election"]
    assert [term["ongoing"] for term in run("history", logs)[0][0]["terms"]] == [True, True]


@pytest.mark.parametrize(
    "first", [renewals("op-a", 0, 130), renewals("op-a", 0, 280) + log("op-a", (290, LOST))]
)
def test_a_handover_or_an_overlap_that_ended_is_no_split(leader, first):
    assert leader(first + renewals("op-b", 120, 300))[0] == ("unknown", None, "op-b")


@pytest.mark.parametrize(
    "form",
    ["exec -n ns {} -- curl -s", "-n ns exec -it pod/{} -c m -- curl", "rsh -n ns {} curl -n"],
)
def test_a_pasted_scrape_is_its_pods_and_the_last_reading_counts(run, leader, form):
    a, b = (f"{form.format(name)} localhost:8080/metrics | grep leader" for name in "ab")
    assert run("leaders", scrape(a))[0][0]["namespace"] == "ns"
    assert leader(scrape(a) + scrape(a))[0] == ("active", None, "a")
    assert leader(scrape(a) + scrape(b) + scrape(a, 0))[0] == ("active", None, "b")
    assert leader(scrape(a) + scrape(b))[0] == ("split", None, None)


def test_a_scrape_of_another_address_is_not_the_asking_pods(leader):
    assert leader(scrape("exec debug -- curl 192.0.2.7:8080/metrics"))[0] == ("active", None, None)


def test_a_time_without_a_zone_overrules_a_record_only_past_every_zone(leader):
    def klog(time, message=WON, name="op-b"):
        return f"[pod/{name}/main] I{time}.100000 1 leaderelection.go:1] {message}\n"

    row, notes = leader([LOCK, HEARTBEAT], klog("0301 17:00:00"))
    assert row == ("active", "op-a_1", None)
    assert "no zone" in notes
    assert leader([LOCK, HEARTBEAT], klog("0302 00:01:00"))[0] == ("unknown", None, "op-b")
    lost = klog("0301 10:00:12", LOST, "op-a")
    assert leader([LOCK, HEARTBEAT], lost)[0][0] == "active"
    assert leader([LOCK, HEARTBEAT], klog("0301 09:50:00", WON, "op-a") + lost)[0][0] == "unknown"


def test_a_new_campaign_ends_the_pods_term(run, leader):
    logs = log("op-a", (-1, ATTEMPT), (0, WON), (300, ATTEMPT))
    row, notes = leader(logs)
    assert row == ("unknown", None, None)
    assert "op-a, has stopped" in notes
    (term,) = run("history", logs)[0][0]["terms"]
    assert (term["end"], term["cause"]) == ("2024-03-01T10:05:00Z", "restart")
    assert leader(log("op-a", (0, WON)) + log("op-b", (300, ATTEMPT)))[0][2] == "op-a"


def test_a_restart_after_a_successor_began_is_no_overlap(run):
    logs = log("op-a", (0, WON), (300, ATTEMPT)) + log("op-b", (100, WON))
    first, second = run("history", logs)[0][0]["terms"]
    assert (first["end"], first["cause"], second["gapSeconds"]) == (None, "restart", None)


def test_a_log_far_past_a_lone_leases_expiry_does_not_vouch_for_it(leader):
    late = log("op-a", (-600, WON), (120, "Reconciled"))
    for files in ([[LOCK], late], [f"{yaml.dump(LOCK)}$ oc logs -l a=b\n{late}"]):
        row, notes = leader(*files)
        assert row == ("unknown", "op-a_1", "op-a")
        assert "past its expiry" in notes
    assert leader([LOCK, HEARTBEAT], late)[0][0] == "active"
    assert leader([LOCK], log("op-a", (-600, WON), (30, "Reconciled")))[0][0] == "active"


def test_a_namesake_in_another_namespace_is_only_noted(leader):
    row, notes = leader([LOCK, HEARTBEAT, pod("op-a", "staging"), node("worker-1")])
    assert row == ("active", "op-a_1", None)
    assert "staging/op-a" in notes
    for lock in (lease("op", "op-a_1", 0, "kube-system"), lease("op", "op-a-external-op")):
        assert leader([lock, pod("op-a", "staging")])[0][2] == "op-a"


def test_doctor_counts_the_elections_that_it_could_not_judge(run):
    table = "$ oc get leases -n ns\nNAME HOLDER AGE\na    x      1d\nb    y      1d\n"
    findings, notes = run("doctor", table, [LOCK, HEARTBEAT])
    assert findings == []
    assert "2 of 3 elections could not be judged" in notes
    assert run("doctor", [LOCK, HEARTBEAT]) == ([], "")


def test_a_copy_of_a_record_does_not_date_it(leader):
    row, notes = leader([LOCK], json.dumps(LOCK))
    assert row == ("unknown", "op-a_1", None)
    assert "nothing dates" in notes
