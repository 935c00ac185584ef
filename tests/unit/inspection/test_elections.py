"""From objects to one row for each election."""

import pytest
from support.objects import EPOCH, at, configmap, lease, legacy, meta, node, pod

from tenure.inspection.analysis.elections import elections
from tenure.inspection.evidence import Capture, ElectionEvent, Evidence, Gauge, Source, What
from tenure.inspection.sources.objects import absorb

UUID = "0b6f3c1e-5d7a-4c1b-9a53-2f4e8d6c7b10"


def gather(*objects, source=None):
    evidence, source = Evidence(), source or Source("cluster", read_at=EPOCH)
    for obj in objects:
        absorb(evidence, obj, source)
    return evidence


def only(*objects, **options):
    (election,) = elections(gather(*objects, **options))
    return election


def static(component, host, namespace="kube-system"):
    return pod(f"{component}-{host}", namespace, host, hostNetwork=True)


CLUSTER = [
    node("cp-1", "192.0.2.1"),
    node("node-1.example.internal"),
    *(static(c, "cp-1") for c in ("etcd", "kube-scheduler", "kube-controller-manager")),
    pod("op-7d9f8-x2k4q", ip="192.0.2.7"),
    pod("cm-5c6-abcde", "cert-manager", "worker-2"),
    pod("gateway-abcde", node="node-1.example.internal", hostNetwork=True),
    pod("db-0", hostname="primary"),
    pod("x" * 70),
]


@pytest.mark.parametrize(
    ("lock", "holder", "pod_name", "node_name"),
    [
        ("kube-system/kube-scheduler", f"cp-1_{UUID}", "kube-scheduler-cp-1", "cp-1"),
        ("kube-system/kube-controller-manager", "cp-1", "kube-controller-manager-cp-1", "cp-1"),
        ("ns/op", f"op-7d9f8-x2k4q_{UUID}", "op-7d9f8-x2k4q", "worker-1"),
        ("ns/op", "op-7d9f8-x2k4q", "op-7d9f8-x2k4q", "worker-1"),
        ("ns/op", "op-7d9f8-x2k4q_192.0.2.7", "op-7d9f8-x2k4q", "worker-1"),
        ("ns/op", "192.0.2.7", "op-7d9f8-x2k4q", "worker-1"),
        ("ns/op", "unknown-op-7d9f8-x2k4q", "op-7d9f8-x2k4q", "worker-1"),
        (
            "kube-system/cm",
            "cm-5c6-abcde-external-cert-manager-controller",
            "cm-5c6-abcde",
            "worker-2",
        ),
        ("ns/gw", f"node-1.example.internal_{UUID}", "gateway-abcde", "node-1.example.internal"),
        ("ns/csi", "node-1-example-internal", "gateway-abcde", "node-1.example.internal"),
        ("ns/db", f"primary_{UUID}", "db-0", "worker-1"),
        ("ns/long", f"{'x' * 63}_{UUID}", "x" * 70, "worker-1"),
        ("ns/flink", UUID, None, None),
        ("kube-system/kube-scheduler", f"gke-abc-vm_{UUID}", None, None),
    ],
)
def test_a_holder_is_traced_to_its_pod_and_node(lock, holder, pod_name, node_name):
    namespace, name = lock.split("/")
    election = only(lease(name, holder, 0, namespace), *CLUSTER)
    assert (election.pod_name, election.node) == (pod_name, node_name)


def test_openshifts_static_pod_is_found_in_its_own_namespace():
    manager = static("kube-controller-manager", "m0", "openshift-kube-controller-manager")
    lock = lease("kube-controller-manager", f"m0_{UUID}", 0, "kube-system")
    assert only(lock, manager, static("etcd", "m0")).pod_name == "kube-controller-manager-m0"


def test_ambiguity_is_reported_and_not_guessed():
    on_host = only(lease("other", f"cp-1_{UUID}", 0, "kube-system"), *CLUSTER)
    assert (on_host.pod_name, on_host.node) == (None, "cp-1")
    namesakes = only(lease("x", "op-0"), pod("op-0", "blue"), pod("op-0", "green"))
    assert (namesakes.pod_name, namesakes.node) == (None, None)
    assert namesakes.notes == ["ambiguous: its holder fits 2 pods: blue/op-0, green/op-0"]


@pytest.mark.parametrize(
    ("objects", "kind", "state", "holder"),
    [
        ([lease("x", "a", -10)], "leases", "active", "a"),
        ([lease("x", "a", -20)], "leases", "expired", "a"),
        ([lease("x", "")], "leases", "released", None),
        ([legacy("x", "a", kind="Endpoints")], "endpoints", "active", "a"),
        ([legacy("x", "a"), lease("x", "a")], "configmapsleases", "active", "a"),
        ([legacy("x", "a", -99), lease("x", "a", -99)], "configmapsleases", "expired", "a"),
        ([legacy("x", "old", -9999), lease("x", "a")], "leases", "active", "a"),
        ([legacy("x", "a"), lease("x", "old", -9999)], "configmaps", "active", "a"),
        ([legacy("x", "a"), lease("x", "b")], "configmapsleases", "split", None),
        (
            [legacy("x", "a", leaseDurationSeconds=None, leaseDuration="PT15S")],
            "configmaps",
            "active",
            "a",
        ),
        ([legacy("x", "a", renewTime="20240301T095959.122Z")], "configmaps", "active", "a"),
        ([legacy("x", "a", renewTime="2024-03-01 10:00:00.123456")], "configmaps", "unknown", "a"),
        ([legacy("x", 7)], "configmaps", "unknown", None),
    ],
)
def test_the_state_of_a_lock(objects, kind, state, holder):
    election = only(*objects)
    assert (election.kind, election.state, election.holder) == (kind, state, holder)


def test_heartbeats_and_lookalikes_are_no_elections():
    identity = lease(
        "apiserver-x", "a", labels={"apiserver.kubernetes.io/identity": "kube-apiserver"}
    )
    sync = configmap("pg-sync", annotations={"leader": "pg-0", "sync_standby": "pg-1"})
    assert not elections(gather(lease("n", "n", 0, "kube-node-lease"), identity, sync))


def test_patroni_and_kopf_are_read():
    notes = {
        "leader": "pg-0",
        "ttl": "30",
        "renewTime": "2024-03-01T10:59:50+01:00",
        "transitions": "2",
    }
    patroni = only(configmap("pg-leader", annotations=notes))
    assert (patroni.holder, patroni.state, patroni.record.transitions) == ("pg-0", "active", 2)

    def peer(priority, seen):
        return {"priority": priority, "lifetime": 60, "lastseen": at(seen)}

    peers = {"dead": peer(9, -99), "high": peer(5, -9), "low": peer(1, 0)}
    kopf = only(meta("ClusterKopfPeering", "default", None) | {"status": peers})
    assert (kopf.namespace, kopf.kind, kopf.holder, kopf.state) == (None, "kopf", "high", "active")


@pytest.mark.parametrize(
    ("pods", "state"),
    [
        ([pod("op", meta_={"uid": "1"})], "active"),
        ([pod("op", meta_={"uid": "1"}, phase="Failed")], "expired"),
        ([pod("op", meta_={"uid": "2"})], "expired"),
        ([], "unknown"),
    ],
)
def test_a_lock_held_for_life_lasts_as_long_as_its_pod(pods, state):
    lock = configmap("op-lock", ownerReferences=[{"kind": "Pod", "name": "op", "uid": "1"}])
    assert only(lock, *pods).state == state


def test_a_capture_is_judged_by_its_own_time():
    def states(*objects, started_at=None):
        source = Source("file", Capture(started_at))
        return [election.state for election in elections(gather(*objects, source=source))]

    assert states(lease("a", "a"), lease("b", "b", -60)) == ["active", "expired"]
    assert states(lease("a", "a")) == ["unknown"]
    assert states(lease("a", "a"), started_at=EPOCH + 120) == ["active"]
    assert states(lease("a", "a"), started_at=EPOCH + 3600) == ["expired"]


def test_a_log_names_the_pod_of_an_opaque_holder():
    evidence = gather(lease("x", UUID), pod("flink-0"))
    line = ElectionEvent(Source("log"), "ns", "x", What.ACQUIRED, EPOCH - 600, pod="flink-0")
    evidence.events.append(line)
    (election,) = elections(evidence)
    assert (election.holder, election.pod_name, election.node) == (UUID, "flink-0", "worker-1")


def test_two_replicas_that_say_they_lead_are_a_split():
    evidence = gather(lease("x", "a"))
    evidence.gauges += [Gauge(Source("metrics"), "x", True, "ns", name) for name in "aab"]
    (election,) = elections(evidence)
    assert (election.state, election.rivals) == ("split", [("a", "metrics"), ("b", "metrics")])


def test_a_malformed_object_is_named():
    evidence = gather({"kind": "Lease", "metadata": []}, {"kind": "Pod"})
    assert [gap.message[:19] for gap in evidence.gaps] == [
        "cluster: a Lease is",
        "cluster: a Pod is m",
    ]


def test_a_pod_elsewhere_is_the_holder_once_the_locks_namespace_has_no_such_pod():
    evidence = gather(lease("x", "op-0_1"), pod("op-0", "operators"))
    evidence.pods_listed.add("ns")
    assert elections(evidence)[0].pod.namespace == "operators"


def test_the_repr_of_evidence_does_not_grow_with_the_cluster():
    assert len(repr(gather(*(pod(f"p-{n}") for n in range(100))))) < 100
