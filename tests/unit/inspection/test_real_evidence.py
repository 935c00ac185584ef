"""Evidence as it really comes: quoted, in local time, in tables, exported, redacted and huge."""

import json
import textwrap

import pytest
import yaml
from support.logs import REFUSED, TIMEOUT, klog, loss, lost, stamped, won
from support.objects import EPOCH, at, lease, meta, pod

HEARTBEAT = lease("n", "n", 1, "kube-node-lease")
LAST_WORDS = klog(-5, "failed to renew lease ns/other: timed out waiting for the condition")


def terms(result, *keys):
    (history,) = result.json
    return [tuple(term[key] for key in keys) for term in history["terms"]]


@pytest.mark.parametrize(
    "line",
    [
        stamped(0, f'status diff {{"message":"StaticPodsDegraded: {LAST_WORDS.strip()}\\n"}}'),
        stamped(0, 'container "x" is terminated: Error: renew\\nfailed to renew lease ns/other: x'),
        stamped(0, "Event(v1.ObjectReference{Kind:\"Pod\"}): reason: 'Died' leaderelection lost"),
        f"{at(0)} \t{LAST_WORDS}",
        json.dumps({"ts": at(0), "msg": f"the pod said: {LAST_WORDS}"}) + "\n",
        f"{at(0)}\tINFO\tpod ended\t{json.dumps({'log': LAST_WORDS})}\n",
        f"5m  Warning  BackOff  pod/other  {LAST_WORDS}",
    ],
    ids=["status", "cut", "event", "continued", "json", "zap", "table"],
)
def test_a_quoted_line_is_not_the_writers_own(tenure, line):
    assert terms(tenure("history", won() + line), "end") == [(None,)]


def test_a_line_that_a_logger_only_wraps_is_the_writers_own(tenure):
    wrapped = (
        f"time={at(t)} level=info msg={json.dumps(each(t, line=klog).strip())}\n"
        for t, each in ((-9, won), (0, lost))
    )
    assert terms(tenure("history", "".join(wrapped)), "end") == [("2024-03-01T10:00:00Z",)]


def test_an_event_about_an_empty_object_is_no_lock(tenure):
    event = meta("Event", ".17b8", "default") | {"reason": "LeaderElection", "lastTimestamp": at(0)}
    event |= {"message": "op-0 stopped leading", "involvedObject": {"kind": "ConfigMap"}}
    unsent = (
        'Unable to write event: \'&v1.Event{ObjectMeta:v1.ObjectMeta{Name:".17b8", '
        'Namespace:"default"}, InvolvedObject:v1.ObjectReference{Kind:"Lease", Namespace:"", '
        'Name:""}, Reason:"LeaderElection", Message:"op-0 stopped leading"}\''
    )
    result = tenure("leaders", loss(TIMEOUT) + stamped(0, unsent, "E"), [event, pod("op-0")])
    assert [each["name"] for each in result.json] == ["op"] and "malformed" not in result.err


@pytest.mark.parametrize("hours", [8, -3.5, 0])
@pytest.mark.parametrize("witness", ["local zap", "UTC zap", "lease", None])
def test_klogs_zone_comes_from_the_other_evidence_or_is_marked(tenure, hours, witness):
    log, files = loss(TIMEOUT, line=lambda *args: klog(*args, hours=hours)), []
    if witness == "lease":
        files = [[lease("op", "op-0_1", -12)]]
    elif witness == "UTC zap":
        log += f"{EPOCH}.2\tINFO\tstopping\n"
    elif witness:
        clock, zone = (
            klog(30, "", hours=hours).split()[1],
            {8: "+0800", -3.5: "-0330", 0: "Z"}[hours],
        )
        log += f"2024-03-01T{clock}{zone}\tINFO\tstopping\n"
    ((start, end, uncertain),) = terms(tenure("history", log, *files), "start", "end", "uncertain")
    if witness:
        assert (start, end, uncertain) == ("2024-03-01T09:50:00Z", "2024-03-01T10:00:00Z", None)
    else:
        assert uncertain == "zone"


def test_a_line_with_a_year_gives_it_to_klogs(tenure):
    log = loss(TIMEOUT, line=klog) + "2024/03/01 10:00:00 [FATAL] leaderelection lost\n"
    assert terms(tenure("history", log), "end") == [("2024-03-01T10:00:00Z",)]


DESCRIBED = f"""$ kubectl describe lease op -n ns
Name:         op
Namespace:    ns
Kind:         Lease
Spec:
  Acquire Time:            {at(-90)}
  Holder Identity:         op-1_b
  Lease Duration Seconds:  15
  Renew Time:              {at(0)}
Events:
  Type    Reason          Age  From    Message
  ----    ------          ---  ----    -------
  Normal  LeaderElection  10m  op-0_a  op-0_a became leader
  Normal  LeaderElection  90s  op-1_b  op-1_b became leader
"""
ROWS = """12m  Normal   LeaderElection  lease/job  job-0 became leader
3m   Warning  Unhealthy       pod/job-0  Liveness probe failed
70s  Normal   LeaderElection  Lease/job  job-1 became leader
"""
DESCRIBED_POD = f"""$ kubectl describe pod web-0 -n ns
Name:         web-0
Namespace:    ns
Node:         node-a/192.0.2.5
Containers:
  main:
    Last State:     Terminated
      Reason:       Error
      Message:      {loss(REFUSED, lock="ns/web", line=klog)}
      Exit Code:    1
      Started:      Fri, 01 Mar 2024 10:49:00 +0100
      Finished:     Fri, 01 Mar 2024 11:00:01 +0100
    Restart Count:  31
Events:             <none>
"""


def test_the_events_of_a_description_are_terms_and_a_log_makes_them_exact(tenure):
    assert terms(tenure("history", DESCRIBED), "holder", "start", "uncertain") == [
        ("op-0_a", "2024-03-01T09:50:00Z", "age"),
        ("op-1_b", "2024-03-01T09:58:30Z", None),
    ]
    exact = terms(tenure("history", DESCRIBED, f"[pod/op-0/main] {won(-640)}"), "holder", "start")
    assert exact == [("op-0_a", "2024-03-01T09:49:20Z"), ("op-1_b", "2024-03-01T09:58:30Z")]


@pytest.mark.parametrize(
    "paste",
    [
        f"$ kubectl get events -n ns\nLAST SEEN  TYPE  REASON  OBJECT  MESSAGE\n{ROWS}",
        f"$ kubectl events -A | grep job\n{textwrap.indent(ROWS, 'ns  ')}",
    ],
)
def test_a_table_of_events_gives_terms_in_order_and_invents_no_date(tenure, paste):
    result = tenure("history", paste)
    assert result.json[0]["namespace"] == "ns"
    assert terms(result, "holder", "start") == [("job-0", None), ("job-1", None)]
    assert "12m ago" in tenure("history", paste, output="text").out


@pytest.mark.parametrize("margin", ["", "> "])
def test_a_whole_ticket_gives_what_its_parts_give(tenure, margin):
    series = 'leader_election_master_status{{name="dns",namespace="ns",pod="dns-{}"}}'
    parts = [
        DESCRIBED,
        DESCRIBED_POD,
        f"$ kubectl get events -n ns\n{ROWS}",
        f"| Element | Value |\n| {series.format(0)} | 1 |\n{series.format(1)}\n1\n",
        yaml.dump(lease("old", "old-0", -3 * 86400)),
        loss(TIMEOUT, seconds=2 * 86400, lock="ns/late"),
    ]
    ticket = "".join(f"\nThen we looked again, and saw this.\n\n{part}" for part in parts)
    ticket = textwrap.indent(ticket.replace("\n", " \n"), margin)
    for command in ("leaders", "doctor"):
        whole, apart = (tenure(command, *files).json for files in ([ticket], parts))
        for each in (*whole, *apart):
            each.pop("evidence", None)
        assert whole == apart
    assert [each["rule"] for each in whole] == ["two-leaders", "lost-lease", "restart-loop"]


def test_a_pasted_log_that_says_nothing_is_named(tenure):
    paste = f"{DESCRIBED}$ kubectl logs op-0\nhello\n"
    assert "no usable fact is in the output at file-0:15" in tenure("doctor", paste).err


EXPORTS = {
    "cloud logging": lambda time, line: {
        "timestamp": time,
        "textPayload": line,
        "resource": {"labels": {"pod_name": "op-0"}},
    },
    "cloud logging, parsed": lambda time, line: {
        "jsonPayload": {"message": line.partition("] ")[2]},
        "resource": {"labels": {"pod_name": "op-0"}},
        "timestamp": time,
    },
    "elasticsearch": lambda time, line: {
        "_source": {"@timestamp": time, "message": line, "kubernetes": {"pod": {"name": "op-0"}}}
    },
    "loki": lambda time, line: {"line": line, "timestamp": time, "fields": {"pod": "op-0"}},
    "azure": lambda time, line: {"TimeGenerated": time, "LogMessage": line, "PodName": "op-0"},
}


@pytest.mark.parametrize("form", EXPORTS)
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_a_log_in_any_order(tenure, form, indent):
    entries = [EXPORTS[form](*line.split(" ", 1)) for line in loss(REFUSED).splitlines()]
    result = tenure("history", json.dumps(entries[::-1], indent=indent))
    expected = "op-0", "2024-03-01T10:00:00Z", "connection refused", "api-unreachable"
    assert terms(result, "pod", "end", "cause", "rootCause") == [expected]
    assert "cut short" in tenure("history", json.dumps(entries, indent=indent)[:-20]).err


def test_a_troubleshoot_bundle_is_read_through_its_redactions(tenure):
    def bare(*objects):
        return json.dumps(
            [
                {k: v for k, v in each.items() if k not in ("kind", "apiVersion")}
                for each in objects
            ],
            indent=2,
        )

    home, hidden = "bundle/cluster-resources", "***HIDDEN***"
    custom = "- apiVersion: example.com/v1\n  kind: Node\n  status:\n    ip: ***HIDDEN***\n"
    files = {
        f"{home}/leases/ns.json": bare(
            lease("op", "op-1_b", 60, acquired=18), lease("by-ip", hidden, 61)
        ),
        f"{home}/pods/ns.json": bare(pod("op-1", ip=hidden)),
        f"{home}/pods/logs/ns/op-0/main-previous.log": loss(
            TIMEOUT.replace("192.0.2.1", hidden), line=klog
        ),
        f"{home}/custom-resources/nodes.example.com/ns.yaml": custom,
    }
    result = tenure("history ns/op", files)
    assert (terms(result, "pod"), result.err) == ([("op-0",), ("op-1",)], "")
    assert [each["pod"] for each in tenure("leaders", files).json] == [None, "op-1"]


def test_a_huge_holder_makes_no_output_huge(tenure):
    locks = [lease(f"op-{n}", "x" * 10**6 if n == 0 else "op", -100) for n in range(50)]
    for command, output in (("leaders", "wide"), ("history", "wide"), ("doctor", "text")):
        result = tenure(command, [*locks, HEARTBEAT], output=output)
        assert 0 < len(result.out + result.err) < 50_000


def test_like_findings_are_grouped_for_a_person_and_all_there_for_a_program(tenure):
    objects = [HEARTBEAT, *(lease(f"op-{n}", "op", -100) for n in range(500))]
    lines = tenure("doctor", objects, output="text").out.splitlines()
    assert len(lines) < 15 and "and 491 more" in " ".join(map(str.strip, lines))
    assert len(tenure("doctor", objects).json) == 500


def test_text_fits_80_columns_even_with_a_bundles_paths(tenure):
    name = "a-rather-long-operator-name-7d9c5b6f84-x2x7q"
    path = f"mg/namespaces/ns/pods/{name}/operator/operator/logs/previous.log"
    out = tenure("doctor", {path: loss(REFUSED)}, output="text").out
    assert "previous.log]" in out and max(map(len, out.splitlines())) <= 80
