"""Sharded managers as real processes. Every test checks each key for overlaps and its tokens."""

import json
import sys

import pytest
from support import api, processes
from support.crew import OPERATOR, Crew, gauge, roll_through_layouts
from support.fleet import SHORT, error_line, tenure
from support.relay import write_kubeconfig
from support.waiting import until

from tenure.election.core.layout import bucket_of


def hold(*replicas):
    return sorted(gauge(each, "tenure_buckets_held") or 0 for each in replicas)


@pytest.fixture
def crew(fleet):
    yield (crew := Crew(fleet))
    crew.check()


def test_buckets_spread_with_only_the_manifests_rights_and_move_at_a_stop(crew, fleet, tmp_path):
    flags = ["manifests", "--image=none", "--shards=6", "-n", fleet.namespace]
    printed = processes.run([sys.executable, OPERATOR, crew.journal, *flags], env=crew.env).stdout
    fleet.sandbox.kubectl("apply", "-f-", input=printed)
    token = api.token(fleet.sandbox, fleet.namespace, "job")
    kubeconfig = write_kubeconfig(tmp_path / "account", fleet.sandbox, token=token)
    a, b, c = (crew.start(name, "--shards=6", kubeconfig=kubeconfig) for name in "abc")
    until(lambda: hold(a, b, c) == [2, 2, 2])
    assert crew.workers() == {"a", "b", "c"}
    assert sum(gauge(each, "leader_election_master_status") for each in (a, b, c)) == 1

    (row,) = json.loads(crew.tenure("leaders", "-ojson").stdout)
    assert (row["name"], row["state"], row["shards"]) == ("job", "active", 6)
    assert [len(share["buckets"]) for share in row["shares"]] == [2, 2, 2]
    assert crew.tenure("leaders").stdout.count("(2)") == 3
    assert crew.findings() == set()
    assert "it is sharded" in tenure("handover", fleet.lock, f"--kubeconfig={kubeconfig}").stderr

    # The lease outlasts the test, so only a release can move these buckets.
    assert a.stop() == 0
    until(lambda: hold(b, c) == [3, 3])
    assert crew.workers() == {"b", "c"}
    assert (b.stop(), c.stop()) == (0, 0)
    assert json.loads(crew.tenure("leaders", "-ojson").stdout)[0]["state"] == "released"
    assert not any(" ERROR " in each.log or " WARNING " in each.log for each in (a, b, c))
    too_many = crew.start("d", "--shards=7", kubeconfig=kubeconfig)
    assert too_many.wait() == 2 and "manifests with --shards 7" in too_many.log


def test_a_lost_replica_stalls_only_its_own_share(crew):
    a, b = (crew.start(name, "--shards=4", *SHORT) for name in "ab")
    until(lambda: hold(a, b) == [2, 2])
    b.vanish()
    until(lambda: hold(a) == [4])
    assert crew.workers() == {"a"} and "failed to renew" not in a.log


def test_rollouts_turn_sharding_on_change_it_and_turn_it_off(crew):
    roll_through_layouts(crew)


def test_a_long_reconcile_is_not_cancelled_to_even_the_shares(crew, fleet, tmp_path):
    (held := tmp_path / "held").touch()
    name = next(f"h{n}" for n in range(99) if bucket_of(f"{fleet.namespace}/h{n}", 2) == 1)
    crew.create(name, hold=str(held))
    a = crew.start("a", "--shards=2", "--grace=0s")
    assert crew.workers() == {"a"}
    b = crew.start("b", "--shards=2")
    a.logs("since a long reconcile is running")
    assert crew.workers() == {"a"}
    held.unlink()
    until(lambda: hold(a, b) == [1, 1])
    assert "cancelled" not in crew.journal.read_text()


def test_the_catalog_refuses_shards():
    assert "cannot be sharded" in error_line(tenure("manager", "--shards=4"))
