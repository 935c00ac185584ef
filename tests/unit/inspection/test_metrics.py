"""From Prometheus text to who leads."""

import pytest

from tenure.cli import main
from tenure.inspection.analysis.elections import elections
from tenure.inspection.evidence import Evidence, Source
from tenure.inspection.sources.metrics import reader as metrics
from tenure.inspection.sources.metrics.reader import MetricsReader


def status(value, **labels):
    pairs = ",".join(f'{key}="{text}"' for key, text in {"name": "a", **labels}.items())
    return f"leader_election_master_status{{{pairs}}} {value}\n"


def read(*texts):
    evidence = Evidence()
    for number, text in enumerate(texts):
        reader = MetricsReader(evidence, Source(f"page-{number}"))
        reader.feed(text)
        assert reader.close() == bool(evidence.gauges or evidence.locks)
    return evidence


@pytest.mark.parametrize(
    ("pages", "state", "pod"),
    [
        ([status(1, pod="x") + status(0, pod="y")], "active", "x"),
        ([status(1, pod="x") + status(1, pod="y")], "split", None),
        ([status(0, pod="x") + status(0, pod="y")], "unknown", None),
        ([status("1 1772359200000", pod="x").replace("\n", "\r\n")], "active", "x"),
        ([status(1, pod="x", job="one") + status(1, pod="x", job="two")], "active", "x"),
        ([status(1, pod="x", instance="i"), status(1, instance="i")], "active", "x"),
        ([status(1, pod="x") + status(0, pod="x") + status(1, pod="y")], "active", "y"),
        ([status(1, pod="gateway", exported_pod="x")], "active", "x"),
        ([status(1), status(1)], "split", None),
        ([status(1) + status(0)], "active", None),
        ([status(1), status(1, pod="x")], "active", "x"),
        (['nginx_ingress_controller_leader_election_status{name="a",pod="x"} 1'], "active", "x"),
    ],
)
def test_gauges_say_who_leads(pages, state, pod):
    (election,) = elections(read(*pages))
    assert (election.name, election.state, election.pod_name) == ("a", state, pod)


def test_two_clusters_are_no_split():
    found = elections(read(status(1, pod="x", cluster="east") + status(1, pod="y", cluster="west")))
    assert [(e.name, e.state) for e in found] == [("a@east", "active"), ("a@west", "active")]


def test_kube_state_metrics_gives_leases_but_not_heartbeats():
    (lock,) = read(
        "# TYPE kube_lease_owner gauge\n"
        'kube_lease_owner{lease="a",namespace="mon",exported_namespace="ns",lease_holder="x_1"} 1\n'
        'kube_lease_renew_time{lease="a",namespace="mon",exported_namespace="ns"} 1.7723592e+09\n'
        'kube_lease_renew_time{lease="n1",namespace="kube-node-lease"} 1772359300\n'
        'kube_lease_renew_time{lease="n2"} 1772359200\n'
        'kube_lease_owner{lease="n2",owner_kind="Node"} 1\n'
        f'kube_lease_owner{{lease="apiserver-{"a" * 26}",namespace="kube-system"}} 1\n'
    ).locks
    assert (lock.namespace, lock.name, lock.holder) == ("ns", "a", "x_1")
    assert (lock.renew_time, lock.source.newest) == (1772359200, 1772359300)


def test_metrics_that_contradict_the_holder_are_reported_and_not_mixed_in():
    owner = 'kube_lease_owner{lease="a",namespace="ns",lease_holder="x_1"} 1\n'
    (election,) = elections(read(owner + status(0, pod="x") + status(1, pod="y")))
    assert (election.holder, election.pod_name) == ("x_1", None)
    assert "y leads, and not its holder" in election.notes[0]


def test_other_metrics_are_passed_over():
    assert read('up{broken 1\nleader_election_slowpath_total{name="a"} 3\n') == Evidence()


def test_unreadable_samples_are_counted_and_the_rest_kept():
    evidence = read(status("NaN") + status("") + status(1)[:-8] + "\n" + status(1, pod="x"))
    assert [gauge.pod for gauge in evidence.gauges] == ["x"]
    assert "3 of its samples cannot be read" in evidence.gaps[0].message


def test_series_past_the_limit_are_reported(monkeypatch):
    monkeypatch.setattr(metrics, "SERIES_LIMIT", 2)
    evidence = read("".join(status(0, pod=pod) for pod in "xyz"))
    assert len(evidence.gauges) == 2
    assert "only its first 2 series" in evidence.gaps[0].message


def test_an_election_that_a_namespace_filter_cannot_place_is_mentioned(tmp_path, capsys):
    (page := tmp_path / "metrics.txt").write_text(status(1, instance="x:80"))
    assert main(["leaders", "-n", "billing", "--from", str(page)]) == 0
    assert "leave out -n" in capsys.readouterr().err
