"""Each rule fires on its fault, and stays quiet on the healthy states that resemble it."""

import shlex

import pytest
from support.objects import EPOCH, configmap, lease, legacy, node, pod

from tenure.deployer.names import POD_FOR
from tenure.inspection.doctor import Case, diagnose
from tenure.inspection.doctor.reviews import needs
from tenure.inspection.evidence import ElectionEvent, Evidence, Gauge, Source, What
from tenure.inspection.sources.objects import absorb
from tenure.inspection.times import format_time
from tenure.kube.events import new_event
from tenure.kube.troubles import REPORTER

LOCK = lease("job", "op-0_1")
DURATION, DEADLINE = "--leader-elect-lease-duration", "--leader-elect-renew-deadline"
KIND = "--leader-elect-resource-lock"
DENIED = 'User "system:serviceaccount:ns:op" cannot get resource "leases" in API group'


def cluster(*objects, events=(), gauges=()):
    evidence = Evidence(events=list(events), gauges=list(gauges), pods_listed={None})
    for each in objects:
        absorb(evidence, each, Source("cluster", read_at=EPOCH))
    return evidence


def rules(*objects, **more):
    return [finding.rule for finding in diagnose(Case(cluster(*objects, **more)))]


def only(rule, *objects, **more):
    (finding,) = diagnose(Case(cluster(*objects, **more)))
    assert finding.rule == rule
    assert finding.evidence and all(line.endswith("]") for line in finding.evidence)
    return finding


def commands(finding):
    return [shlex.split(line) for line in finding.fix.split("\n")[1:]]


def replica(name, *args, node=None, **spec):
    labels = {"labels": {"app": "op"}}
    return pod(name, node=node or f"node-of-{name}", args=args, meta_=labels, **spec)


def pair(first, second):
    return replica("op-0", *first.split()), replica("op-1", *second.split())


def logged(what, seconds, pod="op-0", **fields):
    return ElectionEvent(
        Source(f"{pod}.log"), "ns", "job", what, EPOCH + seconds, pod=pod, **fields
    )


def gauges(*values):
    return [Gauge(Source("scrape"), "job", bool(v), "ns", f"op-{i}") for i, v in enumerate(values)]


def refused(seconds, pod="op-1", detail=DENIED):
    return logged(What.ERROR, seconds, pod, cause="forbidden", detail=detail)


def test_held_released_and_dual_locks_are_healthy():
    assert rules(LOCK, legacy("job", "op-0_1"), lease("idle", "", -9999), *pair("", "")) == []


def test_an_expired_lock_points_at_the_successors_of_its_holder():
    stale = lease("job", "op-5f6d7c-k8m2n_1", -600)
    finding = only("expired-lock", stale, replica("op-7d9f8b-x2k4q"))
    assert "10m" in finding.summary
    assert commands(finding)[1][:5] == ["kubectl", "-n", "ns", "logs", "op-7d9f8b-x2k4q"]


def test_a_name_from_the_evidence_stays_one_word_of_one_command():
    finding = only("expired-lock", lease("a; b\n$(c)", "x", -600))
    assert [each[3:6] for each in commands(finding)] == [["get", "leases", "a; b\\n$(c)"]]


def test_a_namespace_limits_the_findings():
    evidence = cluster(lease("a", "x", -600), lease("b", "x", -600, "other"))
    assert [finding.object for finding in diagnose(Case(evidence, "other"))] == ["other/b"]


def test_a_split_names_both_holders_and_the_dual_lock():
    finding = only("split-election", LOCK, legacy("job", "old_2", kind="Endpoints"))
    assert all(holder in str(finding.evidence) for holder in ("op-0_1", "old_2"))
    assert "endpointsleases" in finding.fix


def test_a_legacy_record_is_left_behind_only_once_no_replica_reads_it():
    old = legacy("job", "old", -9999)
    old["metadata"]["resourceVersion"] = "7"
    command = commands(only("legacy-lock", LOCK, old))[0]
    assert (command[3:6], command[-1]) == (["annotate", "configmaps", "job"], "tenure.dev/term-")
    assert "--resource-version=7" in command
    assert rules(LOCK, old, *pair(f"{KIND}=leases", f"{KIND}=configmapsleases")) == []


def test_a_lock_held_for_life_is_a_finding_once_its_pod_is_dead():
    lock = configmap("op-lock", ownerReferences=[{"kind": "Pod", "name": "op-0"}])
    assert rules(lock, pod("op-0")) == []
    evicted = only("dead-holder", lock, pod("op-0", phase="Failed"))
    assert commands(evicted)[0][3:] == [
        "delete",
        "pod",
        "--field-selector=metadata.name=op-0,status.phase=Failed",
    ]
    assert commands(only("dead-holder", lock)) == []


def terms(names, cause, start=-600):
    for index, name in enumerate(names):
        yield logged(What.ACQUIRED, start + 60 * index, name, holder=f"{name}_{index}")
        yield logged(What.STOPPED, start + 60 * index + 55, name, cause=cause)


def test_repeated_losses_are_flapping_and_the_fix_follows_their_cause():
    assert "logs of etcd" in only("flapping", LOCK, events=terms("abc", "timeout")).fix


def test_a_log_that_is_given_twice_counts_once():
    assert rules(LOCK, events=[*terms("ab", "timeout"), *terms("ab", "timeout")]) == ["lost-lease"]


def test_leaders_that_keep_coming_back_are_flapping():
    assert "3 times" in only("flapping", LOCK, events=terms("ababa", None)).summary


def test_a_counter_that_races_between_two_captures_is_flapping():
    before = lease("job", "x", -300, transitions=1)
    assert "1 to 40" in only("flapping", before, lease("job", "y", transitions=40)).evidence[0]
    assert rules(before, lease("job", "y", transitions=4)) == []


@pytest.mark.parametrize(
    "events",
    [
        terms("abcdefgh", None),
        terms("abcabcab", "clean stop"),
        terms("ababab", "timeout", start=-86400),
        [logged(What.ACQUIRED, -10 * n, holder="op-0_1") for n in range(9)],
    ],
    ids=["new pods", "clean stops", "yesterday", "announced renewals"],
)
def test_what_only_resembles_flapping_is_not(events):
    assert rules(LOCK, events=events) == []


def test_metrics_show_two_leaders_or_none():
    assert len(only("two-leaders", gauges=gauges(1, 1, 0)).evidence) == 2
    assert rules(gauges=gauges(0, 0)) == rules(LOCK, gauges=gauges(0, 0)) == ["no-leader"]


def test_metrics_that_may_lack_the_leader_prove_nothing():
    assert rules(gauges=gauges(0)) == rules(gauges=gauges(0, 1)) == []
    assert rules(lease("job", "op-9_1"), gauges=gauges(0, 0)) == []
    assert rules(lease("job", "op-0_1", acquired=-5), gauges=gauges(0, 0)) == []


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (f"{DURATION}=15s {DEADLINE} 10s", "", []),
        (f"{DURATION}=1m", f"{DURATION} 60s", []),
        (f"{DURATION}=$(LEASE)", f"{DURATION}=60s", []),
        (f"{KIND}=configmaps", f"{KIND}=configmapsleases", []),
        (f"{KIND}=configmapsleases", f"{KIND}=endpointsleases", []),
        ("tenure run --lock ns/job --preset openshift -- x --lease-duration=1s",
         "tenure run --lock=ns/job --lease-duration 137s --renew-deadline 107s --retry-period 26s",
         []),
        ("", f"{DURATION}=60s", ["flags-disagree"]),
        (f"{KIND}=configmaps", f"{KIND}=leases", ["flags-disagree"]),
        ("--leader-election-id=job", "--leader-election-id=job2", ["flags-disagree"]),
        ("tenure run --lock ns/job", "tenure run --lock ns/job --lock-kind endpoints",
         ["flags-disagree"]),
        (f"{DEADLINE}=15s", f"{DEADLINE}=15s", ["unsafe-flags"]),
        ("--leader-elect-retry-period=9s", "--leader-elect-retry-period=9s", ["unsafe-flags"]),
        ("--leader-elect", "--leader-elect=false", ["unsafe-flags"]),
    ],
)  # fmt: skip
def test_flags_are_compared_by_meaning(first, second, expected):
    assert rules(LOCK, *pair(first, second)) == expected


def test_the_record_reveals_a_programs_own_default():
    slow = LOCK | {"spec": LOCK["spec"] | {"leaseDurationSeconds": 137}}
    assert rules(slow, *pair("", f"{DURATION}=137s {DEADLINE}=107s")) == []


def test_a_single_replica_may_turn_the_election_off():
    assert rules(LOCK, replica("op-0", "--leader-elect=false"), node("other")) == []


def test_static_pods_are_compared_without_their_lock_and_through_a_shell():
    def scheduler(host, flag):
        script = f"exec /bin/kube-scheduler --kubeconfig=/k \\\n  {flag}\n"
        return pod(f"kube-scheduler-{host}", "kube-system", host, ["sh", "-c", script])

    pods = scheduler("a", ""), scheduler("b", f"{DURATION}='30s'")
    assert only("flags-disagree", *pods).object == "kube-system/kube-scheduler"
    case = Case(cluster(*pods))
    assert list(needs(case, *case.contests)) == []


def test_replicas_on_one_node_of_several_are_reported_once():
    together = [replica(f"op-{n}", node="a") for n in range(2)]
    assert rules(LOCK, *together, node("a")) == []
    assert rules(LOCK, lease("job2", "op-0_1"), *together, node("b")) == ["one-node"]


@pytest.mark.parametrize(
    ("effect", "toleration", "reported"),
    [
        ("NoSchedule", None, False),
        ("NoExecute", None, False),
        ("PreferNoSchedule", None, True),
        ("NoSchedule", {"operator": "Exists"}, True),
        ("NoSchedule", {"key": "gpu", "operator": "Exists"}, True),
        ("NoSchedule", {"key": "gpu", "value": "big", "effect": "NoSchedule"}, True),
        ("NoSchedule", {"key": "gpu"}, False),
        ("NoSchedule", {"key": "other", "operator": "Exists"}, False),
        ("NoSchedule", {"operator": "Exists", "effect": "NoExecute"}, False),
    ],
)
def test_replicas_are_told_to_spread_only_to_a_node_that_admits_them(effect, toleration, reported):
    tolerations = [toleration] if toleration else []
    together = [replica(f"op-{n}", node="a", tolerations=tolerations) for n in range(2)]
    other = node("b") | {"spec": {"taints": [{"key": "gpu", "value": "big", "effect": effect}]}}
    assert rules(LOCK, *together, other, pod("agent", node="b")) == ["one-node"] * reported


def test_a_single_replica_in_mid_rollout_is_not_two_on_one_node():
    old, new = (replica(name, node="a") for name in ("op-5f6d7c-k8m2n", "op-7d9f8b-x2k4q"))
    assert rules(lease("job", "op-5f6d7c-k8m2n_1"), old, new, node("b")) == []


def test_a_deployer_pod_is_no_replica_of_its_rollout():
    owned = {"ownerReferences": [{"kind": "ReplicationController", "name": "op-2"}]}
    leader = pod("op-2-k8m2n", args=[f"{DURATION}=60s"], meta_=owned)
    deployer = pod("op-2-deploy", meta_=owned | {"labels": {POD_FOR: "op-2"}})
    assert rules(lease("job", "op-2-k8m2n_1"), leader, deployer, node("b")) == []


def test_a_forbidden_error_in_a_log_gives_the_binding_that_cures_it():
    role, binding = commands(only("locked-out", LOCK, events=[refused(-5)]))
    assert "--resource=leases" in role
    assert binding[-1] == "--serviceaccount=ns:op"


def test_a_forbidden_error_that_was_cured_is_no_finding():
    assert rules(LOCK, events=[refused(-3600)]) == []
    assert rules(events=[refused(-9), logged(What.ACQUIRED, -5, "op-1")]) == []
    assert rules(LOCK, replica("op-0", serviceAccountName="op"), events=[refused(-5)]) == []
    assert rules(events=[refused(0, detail="ns because it is being terminated")]) == []


def test_an_access_review_outranks_a_log():
    standby = replica("op-1", serviceAccountName="op")
    case = Case(cluster(LOCK, replica("op-0"), standby, events=[refused(-5)]))
    assert [finding.rule for finding in diagnose(case)] == ["locked-out"]
    case.evidence.allowed = {access: True for _, access in needs(case, *case.contests)}
    assert diagnose(case) == []


def test_only_a_bucket_that_stays_free_is_a_finding():
    gate, first = lease("job", "3-shards-blake2b"), lease("job.bucket-0", "op-0_1")
    held, expired = lease("job.bucket-1", "op-1_1"), lease("job.bucket-1", "op-1_1", -600)
    just_released, leftover = lease("job.bucket-2", "", -3), lease("job.bucket-7", "gone_1", -600)
    assert rules(gate) == rules(gate, first, held, just_released, leftover) == []
    assert "1 of its 3 buckets" in only("unowned-bucket", gate, first, expired).summary
    assert rules(gate, first, held) == []
    (listing := cluster(gate, first, held)).listed.add(("Lease", None))
    assert "bucket 2 has no Lease" in diagnose(Case(listing))[0].evidence[0]


@pytest.mark.parametrize(
    ("said", "listed"),
    [
        ([("ReconcileFailed", 60)], True),
        ([("ReconcileFailed", 60), ("Recovered", 30)], False),
        ([("DoesNotFit", 10), ("Recovered", 30)], True),
        ([("ReconcileFailed", 3000)], False),
        ([("PermanentError", 3000)], True),
    ],
)
def test_an_object_is_listed_while_its_controllers_last_word_is_a_warning(said, listed):
    about = {"apiVersion": "a.b/v1", "kind": "Db", "metadata": {"name": "x", "uid": "1"}}
    evidence, source = Evidence(), Source("events", read_at=EPOCH)
    for reason, age in said:
        event = new_event(about, "op", "Warning", reason, "why") | {"kind": "Event"}
        event |= {"reportingComponent": REPORTER, "action": "dbs"}
        absorb(evidence, event | {"lastTimestamp": format_time(EPOCH - age)}, source)
    found = [(each.object, commands(each)) for each in diagnose(Case(evidence))]
    assert found == [("Db x", [["kubectl", "describe", "db.a.b/x"]])] * listed
