"""Losses that only the rest of the cluster's history explains, and what is said beside a cause."""

import json

import pytest
from support.logs import REFUSED, TIMEOUT, failed, journal, klog, loss, lost, stamped, won
from support.objects import at, lease, node, pod

MEMBER = "192.0.2.7"
CONFLICT = 'Operation cannot be fulfilled on leases "op": the object has been modified'


def refusals(start, end, address=MEMBER):
    words = f"grpc: dial tcp {address}:2379: connect: connection refused"
    return "".join(stamped(time, words, "W") for time in range(start, end, 4))


def of(name, text):
    return "".join(f"[pod/{name}/main] {line}\n" for line in text.splitlines())


def losers(seconds, names="abc"):
    return "".join(of(n, loss(TIMEOUT, seconds=seconds, lock=f"ns/{n}")) for n in names)


def event(seconds, reason, message, name, container, namespace="kube-system"):
    about = {"kind": "Pod", "name": name, "namespace": namespace}
    about["fieldPath"] = f"spec.containers{{{container}}}"
    metadata = {"name": f"{name}.{seconds}", "namespace": namespace}
    fields = {"reason": reason, "message": message, "lastTimestamp": at(seconds)}
    return {"kind": "Event", "metadata": metadata, "involvedObject": about, **fields}


def test_a_dead_member_is_named_with_what_the_losers_share_and_what_became_of_them(tenure):
    master = node("cp-1", MEMBER)
    history = [{"version": "4.20.1", "startedTime": at(-700), "completionTime": at(-100)}]
    history.append({"version": "4.19.0", "startedTime": at(-9000), "completionTime": at(-8000)})
    version = {"kind": "ClusterVersion", "metadata": {"name": "version"}}
    version |= {"spec": {"clusterID": "c1"}, "status": {"history": history}}
    objects = [master, version, *(pod(name, node="cp-1") for name in "abc")]
    objects += [lease(name, name, acquired=-250) for name in "abc"]
    (found,) = tenure("doctor", objects, losers(-300), refusals(-312, -270)).json
    assert (found["rootCause"], found["member"]) == ("etcd-down", f"cp-1 ({MEMBER})")
    assert (found["node"], found["planned"]) == ("cp-1", "the upgrade to 4.20.1")
    assert found["recovered"] is True and "disk" not in found["fix"]


def test_a_member_that_has_long_been_down_is_shown_and_not_blamed(tenure):
    probe = event(-5, "Unhealthy", "Readiness probe failed", "kube-apiserver-a", "kube-apiserver")
    (found,) = tenure("doctor", loss(TIMEOUT), refusals(-900, 0), [probe]).json
    assert (found["rootCause"], found["planned"], found["recovered"]) == ("unknown", None, None)
    assert f"etcd {MEMBER} was down" in str(found["evidence"])
    assert "kube-apiserver failed a probe" in str(found["evidence"])


@pytest.mark.parametrize(
    "other",
    [
        refusals(-12, 30, "pd-0.pd.tidb.svc"),
        [event(-12, "Killing", "Stopping container etcd", "etcd-0", "etcd", "milvus")],
        "".join(refusals(time, time + 12) for time in range(-372, 0, 120)),
        refusals(-1, 30),
    ],
    ids=["a Service", "an application's pod", "rare retries", "too late"],
)
def test_an_etcd_that_is_not_the_clusters_or_did_not_just_go_is_not_blamed(tenure, other):
    log = won() + failed(-8, TIMEOUT) + lost()
    assert tenure("doctor", log, other).json[0]["rootCause"] == "unknown"


def test_a_stopped_api_server_makes_a_loss_planned_and_an_expired_lock_has_not_recovered(tenure):
    stop = event(-130, "Killing", "Stopping container kube-apiserver", "api-a", "kube-apiserver")
    objects = [stop, lease("op", "a", -125), lease("other", "b")]
    found = tenure("doctor", loss(REFUSED, seconds=-110), objects).json[0]
    assert (found["planned"], found["recovered"]) == ("a roll-out of the API server", False)


def test_two_outages_a_minute_and_a_half_apart_are_two_incidents(tenure):
    locks = [lease(name, name) for name in "abcdef"]
    found = tenure("doctor", locks, losers(-400), losers(-310, "def"), refusals(-322, -300)).json
    assert [each["rootCause"] for each in found] == ["unknown", "etcd-down"]


TRACE = 'Trace[1]: "{}" {} (01-Mar-2024 09:59:52.000) (total time: 7100ms):'
NEIGHBOURS = {
    TRACE.format("GuaranteedUpdate etcd3", "type:*coordination.Lease"): "etcd-slow",
    TRACE.format("GuaranteedUpdate etcd3", "type:*apps.Deployment"): "unknown",
    '{"msg":"alarm raised","alarm":"NOSPACE"}': "etcd-full",
    "clocksource: Long readout interval, cs_nsec: 1012345678": "unknown",
    "clocksource: Long readout interval, cs_nsec: 21012345678": "process-stalled",
    TRACE.format("List etcd3", "key:/pods"): "unknown",
    TRACE.format("Call validating webhook", "webhook:gate.example.com,Resource=leases"): "webhook",
    TRACE.format("Call validating webhook", "webhook:gate.example.com,Resource=pods"): "unknown",
    "apiserver received an error: etcdserver: mvcc: database space exceeded": "etcd-full",
    "hrtimer: interrupt took 21000000000 ns": "process-stalled",
    "hrtimer: interrupt took 2100000 ns": "unknown",
}


@pytest.mark.parametrize(("words", "cause"), NEIGHBOURS.items())
def test_a_neighbours_line_explains_a_timeout(tenure, words, cause):
    assert tenure("doctor", loss(TIMEOUT), stamped(-1, words)).json[0]["rootCause"] == cause


@pytest.mark.parametrize(
    ("taken", "errors", "cause"),
    [
        (-40, "", "process-stalled"),
        (-40, failed(-10, CONFLICT), "process-stalled"),
        (-11, failed(-10, CONFLICT), "lock-stolen"),
        (-11, "", "unknown"),
        (5, failed(-10, CONFLICT), "unknown"),
    ],
)
def test_a_successor_before_the_stop_shows_a_stall_or_a_theft(tenure, taken, errors, cause):
    loser = of("a", won() + errors + lost())
    for successor in (of("b", won(taken)), [lease("op", "b", 100, acquired=taken)]):
        assert tenure("doctor", loser, successor).json[0]["rootCause"] == cause


LINES = loss("Unauthorized", line=klog).splitlines()
FORMS = [
    "{}",
    "a.log:{}",
    "17:{}",
    "logs/a.log-17-{}",
    "a.log:17:2024-03-01T10:00:00Z {}",
    "`{}`",
    "'{}'",
    '2024-03-01T10:00:00Z,op-0,"{}"',
    "2024-03-01T10:00:00Z microk8s.daemon-kubelite[41]: {}",
    "mars 01 10:00:00 node-a k3s[41]: {}",
    " 3月 01 10:00:00 node-a k3s[41]: {}",
    "Fri 2024-03-01 10:00:00 UTC node-a k3s[41]: {}",
    "[ 1234.567890] node-a k3s[41]: {}",
    "1709287200.000000 node-a k3s[41]: {}",
    "    MESSAGE={}",
    "operator-1  | {}",
    "* {}",
    '"2024-03-01T10:00:00Z","ERROR","op-0","{}"',
    "2024-03-01 10:00:00.000\tINFO\t{}",
]


@pytest.mark.parametrize("form", FORMS)
def test_a_line_is_its_programs_own_whatever_comes_before_it(tenure, form):
    (found,) = tenure("doctor", "\n".join(map(form.format, LINES))).json
    assert (found["object"], found["rootCause"]) == ("ns/op", "unauthorized")


def test_errors_that_are_days_older_than_a_renewal_are_no_finding(tenure):
    errors = "".join(failed(time - 5 * 86400, REFUSED, line=klog) for time in (0, 4, 8))
    assert tenure("doctor", [lease("op", "b")], errors).json == []


def test_since_and_until_choose_the_losses(tenure):
    log = loss(REFUSED, seconds=-20000) + loss("Unauthorized")

    def causes(flags):
        return [each["rootCause"] for each in tenure(f"doctor {flags}", log).json]

    assert causes("") == causes("--since 10m") == ["unauthorized"]
    assert causes(f"--until {at(-19000)}") == causes("--since 6h --until 5h") == ["api-unreachable"]
    assert causes("--since 4h --until 3h") == [] != causes("--since 99999999h")
    assert "is no time" in tenure("doctor --since noon", log).err
    assert "swap them" in tenure("doctor --since 1h --until 2h", log).err


def test_a_leader_that_keeps_running_out_of_memory_is_a_finding(tenure):
    def findings(reason="OOMKilled", acquired=-30, flags="", **place):
        ended = {"terminated": {"reason": reason, "finishedAt": at(-60)}}
        status = {"containerStatuses": [{"name": "main", "restartCount": 9, "lastState": ended}]}
        killed = pod("a") | {"status": status}
        killed["metadata"] |= place
        objects = [lease("op", "a", acquired=acquired), *[pod("a")] * bool(place), killed]
        return [each["rule"] for each in tenure(f"doctor {flags}", objects).json]

    assert findings() == ["oom-killed"]
    assert findings("Completed") == findings(acquired=-3000) == findings(namespace="other") == []
    assert findings(flags="--until 1h") == []


EVICTION = (
    'error when evicting pods/"db-0" -n "shop" (will retry after 5s): Cannot evict pod as it '
    "would violate the pod's disruption budget.\n"
)
PASTES = {
    "Name:  shop\nLabels:  <none>\nStatus:  Terminating\n": "tenure namespace explain shop",
    EVICTION: "kubectl -n shop describe poddisruptionbudgets",
    EVICTION + "$ kubectl -n shop get pdb\nmail  2  N/A  0  9d\n": "kubectl -n shop describe",
    EVICTION + "$ kubectl -n shop get pdb\ndb  2  N/A  0  9d\n": "kubectl -n shop patch pdb db",
    'error: -n shop secrets/a: namespaces "shop" not found\n': "tenure orphans --repair",
}


@pytest.mark.parametrize(("paste", "command"), PASTES.items())
def test_a_pasted_obstacle_gets_its_command(tenure, paste, command):
    result = tenure("doctor", paste)
    assert result.json[0]["fix"].splitlines()[1].startswith(command) and not result.err


@pytest.mark.parametrize(
    "paste",
    [
        *(
            EVICTION + end
            for end in ("pod/db-0 evicted\n", "pod/db-0 deleted\n", "node/a drained\n")
        ),
        'error when creating: namespaces "shop" not found\n',
    ],
)
def test_a_refusal_that_ended_or_means_something_else_is_no_finding(tenure, paste):
    assert tenure("doctor", paste + won()).json == []


def test_an_insights_archive_is_read_without_kinds(tenure):
    ended = {"terminated": {"message": loss(REFUSED), "finishedAt": at(0)}}
    bare = pod("a") | {"status": {"containerStatuses": [{"name": "m", "lastState": ended}]}}
    text = json.dumps({key: bare[key] for key in ("metadata", "spec", "status")})
    (found,) = tenure("doctor", {"insights/config/pod/ns/a.json": text}).json
    assert found["rootCause"] == "api-unreachable"


def test_the_two_commands_count_alike_and_a_coordinated_election_shows_its_choice(tenure):
    lock = lease("op", "a")
    lock["spec"] |= {"strategy": "OldestEmulationVersion", "preferredHolder": "b"}
    evidence = [lock], journal(0, "k3s[1]", klog(0, "leaderelection lost", "F").strip())
    (row,) = tenure("leaders", *evidence).json
    assert (row["strategy"], row["preferredHolder"]) == ("OldestEmulationVersion", "b")
    assert "PREFERRED" in tenure("leaders", *evidence, output="text").out
    assert "Checked 1 election:" in tenure("doctor", *evidence, output="text").out


def test_an_upgrade_may_skip_no_release_and_knowledge_has_an_end(tenure):
    master = node("cp-1") | {"status": {"nodeInfo": {"kubeletVersion": "v1.33.2"}}}
    master["metadata"]["labels"] = {"node-role.kubernetes.io/control-plane": ""}
    policy = {"apiVersion": "admissionregistration.k8s.io/v1beta1", "metadata": {"name": "a"}}
    objects = [master, policy | {"kind": "ValidatingAdmissionPolicy"}]
    result = tenure("doctor --upgrade-to 1.34", objects)
    assert [each["rule"] for each in result.json] == ["removed-api"]
    assert "known up to Kubernetes 1.38" in result.err
    assert tenure("doctor --upgrade-to 1.35", objects).json[0]["rule"] == "skipped-release"


def test_the_report_names_the_cluster_and_draws_etcd_and_the_incident(tenure, tmp_path):
    tenure("doctor --report page.html", {"prod-7/a": losers(0), "prod-7/b": refusals(-12, 30)})
    page, _, close_up = (tmp_path / "page.html").read_text().partition("Incident 1, close up")
    assert "<b>prod-7</b>" in page
    assert f"etcd {MEMBER}" in page and f"etcd {MEMBER}" in close_up and "ns/a" in close_up
