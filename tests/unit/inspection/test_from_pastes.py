"""Terminal output, as it arrives in a ticket."""

import json
import textwrap

import pytest
import yaml
from support.objects import lease, legacy, pod

from tenure.election.lock.annotation import LEADER
from tenure.inspection.analysis.elections import elections
from tenure.inspection.evidence import Evidence
from tenure.inspection.sources.files import cursor
from tenure.inspection.sources.files.reader import read_paths

ACQUIRED = "I0301 09:50:00.000000 1 leaderelection.go:1] successfully acquired lease ns/c"
RECORD = legacy("a", "op-0")["metadata"]["annotations"][LEADER]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "ticket").write_text(text, encoding="utf-8")
        read_paths(evidence := Evidence(), [str(tmp_path / "ticket")])
        return evidence

    return read


def locks(evidence):
    return [(lock.namespace, lock.name, lock.kind, lock.holder) for lock in evidence.locks]


def session(prompt="$ "):
    return (
        f"{prompt}oc get lease a -n ns -o yaml\n{yaml.dump(lease('a', 'op-0_1'))}"
        f"{prompt}kubectl get pod op-0 -n ns -o json\n{json.dumps(pod('op-0'), indent=4)}\n"
        f"{prompt}kubectl -n ns logs --tail 50 op-2 -c main | grep lease\n{ACQUIRED}\n"
    )


def assert_whole_session(evidence):
    found = [(e.lock, e.pod_name, e.node) for e in elections(evidence)]
    assert (found, evidence.gaps) == ([("ns/a", "op-0", "worker-1"), ("ns/c", "op-2", None)], [])


@pytest.mark.parametrize(
    "prompt",
    [
        *("", "$ ", "# ", "+ ", "[admin@host ~]$ ", "root@cp-1:/etc# ", "sh-4.4# "),
        *("me@mac work % ", "PS C:\\Users\\Jo Doe> ", "C:\\>", "\u276f ", "\u279c  work "),
        "\x1b[32mme@host\x1b[0m:~$ ",
    ],
)
def test_commands_are_told_apart_under_any_prompt(read, prompt):
    assert_whole_session(read(session(prompt)))


@pytest.mark.parametrize(
    "wrapped",
    [
        f"```console\n{session()}```",
        f"{{code:java}}{session().rstrip()}\n{{code}}",
        textwrap.indent(session(), "    "),
        textwrap.indent(session(), "> "),
        session().replace("  ", "\xa0 "),
        session().replace("\n", "\n\n"),
        session().replace(" logs ", " logs \\\n  "),
        session().replace("\n$ k", "\n\nNext: this one.\n- and a bullet\n$ k"),
    ],
)
def test_prose_and_markup_around_a_session_change_nothing(read, wrapped):
    assert_whole_session(read(f"Hi,\nProblem: who leads?\n\n{wrapped}\nThanks: Jo\n"))


def test_where_a_chunk_ends_changes_nothing(read, monkeypatch):
    monkeypatch.setattr(cursor, "CHUNK", 7)
    monkeypatch.setattr(cursor, "LOOKAHEAD", 100)
    assert_whole_session(read(session()))


def test_each_commands_output_is_a_source_named_by_its_line(read):
    evidence = read(f"Hi\n{session()}")
    last = len(session().splitlines())
    assert evidence.locks[0].source.name == "ticket:2"
    assert evidence.events[0].source.name == f"ticket:{last}"


@pytest.mark.parametrize("target", ["deploy/op", "-l app=op", "$POD"])
def test_logs_of_no_one_pod_name_no_pod(read, target):
    evidence = read(f"$ kubectl logs {target} -n ns\n{ACQUIRED}\n")
    assert [event.pod for event in evidence.events] == [None]


@pytest.mark.parametrize(
    "output",
    [RECORD, f"{RECORD}[me@host ~]$ ", f"{RECORD}%", f"    {LEADER}: '{RECORD}'"],
)
def test_a_bare_record_belongs_to_the_object_in_the_command(read, output):
    evidence = read(f"$ kubectl get ep/a --namespace=ns -o jsonpath='{{.x | y}}'\n{output}\n")
    assert (locks(evidence), evidence.gaps) == ([("ns", "a", "endpoints", "op-0")], [])


def test_a_bare_record_without_a_command_asks_for_the_object(read):
    assert "not the object that it is from" in read(RECORD).gaps[0].message


def test_a_table_gives_holders_without_heartbeats(read):
    evidence = read(
        "NAMESPACE         NAME     HOLDER   AGE\n"
        "kube-node-lease   cp-1     cp-1     3d4h\n"
        f"kube-system       apiserver-{'a' * 26}   apiserver-{'a' * 26}_1   3d\n"
        "ns                a        op-0_1   45m\n"
        "ns                b                 2y10d\n"
        "it has been like this for 5m\n"
        "$ kubectl get leases -n other | grep c\n"
        "c   op-1   5s\n"
        "$ kubectl get pods -n ns -o wide\n"
        "NAME   READY   STATUS    RESTARTS     AGE   IP          NODE       NOMINATED NODE\n"
        "op-0   1/1     Running   2 (5m ago)   45m   192.0.2.7   worker-9   <none>\n"
    )
    assert [(e.lock, e.holder, e.state, e.node) for e in elections(evidence)] == [
        ("ns/a", "op-0_1", "unknown", "worker-9"),
        ("ns/b", None, "released", None),
        ("other/c", "op-1", "unknown", None),
    ]


def test_a_described_lease_is_whole(read):
    evidence = read(
        "Name:         a\nNamespace:    ns\nLabels:       <none>\nAnnotations:  <none>\n"
        "API Version:  coordination.k8s.io/v1\nKind:         Lease\nMetadata:\n  UID:  1\nSpec:\n"
        "  Acquire Time:            2024-03-01T09:50:00.000000Z\n"
        "  Holder Identity:         op-0_1\n  Lease Duration Seconds:  15\n"
        "  Lease Transitions:       4\n  Renew Time:              2024-03-01T10:00:00.000000Z\n"
        "Events:                    <none>\n"
    )
    (lock,) = evidence.locks
    assert (lock.holder, lock.duration, lock.transitions) == ("op-0_1", 15, 4)
    assert (lock.renew_time - lock.acquire_time, evidence.gaps) == (600, [])


@pytest.mark.parametrize(("kept", "holder"), [(75, "op-0"), (22, None)])
def test_a_record_cut_by_describe_keeps_what_is_whole_and_asks_for_yaml(read, kept, holder):
    evidence = read(
        f"Name:         a\nNamespace:    ns\nAnnotations:  {LEADER}:\n"
        f"                {RECORD[:kept]}...\n\nData\n====\nEvents:  <none>\n"
    )
    assert locks(evidence) == [("ns", "a", "configmaps", holder)]
    assert "kubectl get configmap a -n ns -o yaml" in evidence.gaps[0].message


def test_a_command_that_was_refused_is_reported(read):
    evidence = read(f"{session()}$ oc get leases -A\nError from server (Forbidden): no\n")
    assert "the command failed: Error from server (Forbidden)" in evidence.gaps[0].message


def test_a_pod_in_a_table_does_not_replace_the_whole_pod(read):
    row = "op-0   1/1   Running   0   45m   <none>   <none>"
    assert_whole_session(read(f"{session()}$ kubectl get pods -n ns -o wide | grep op\n{row}\n"))


def test_a_flood_of_faults_is_summed_up(read):
    gaps = read("kind: Lease\nspec: [\n---\n" * 500).gaps
    assert (len(gaps), gaps[-1].message) == (51, "ticket has more faults than the 50 shown")
