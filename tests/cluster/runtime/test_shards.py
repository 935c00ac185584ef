"""Sharded managers as real processes. Every test checks each key for overlaps and its tokens."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import pytest
from support import api, processes
from support.building import FIRST_RELEASE, ROOT
from support.fleet import LONG, SHORT, error_line, tenure
from support.ports import free_port
from support.relay import write_kubeconfig
from support.waiting import until

from tenure.election.core.layout import bucket_of

OPERATOR = Path(__file__).parents[2] / "support" / "sharded_operator.py"
NAMES = [f"c-{number}" for number in range(24)]


class Crew:
    def __init__(self, fleet):
        self.fleet, self.journal = fleet, fleet.folder / "keys"
        self.journal.touch()
        self.env = os.environ | {"NAMESPACE": fleet.namespace}
        for name in NAMES:
            self.create(name)

    def create(self, name, **data):
        body = {"metadata": {"name": name, "labels": {"journalled": ""}}, "data": data | {"a": ""}}
        path = api.collection(self.fleet.namespace, "configmap")
        api.request(self.fleet.sandbox, "POST", path, body)

    def start(self, name, *flags, source=None, kubeconfig=None):
        port, kubeconfig = free_port(), kubeconfig or self.fleet.sandbox.kubeconfig
        argv = [sys.executable, OPERATOR, self.journal, f"--lock={self.fleet.lock}", *LONG, *flags]
        argv += [f"--identity={name}", f"--kubeconfig={kubeconfig}", f"--listen=127.0.0.1:{port}"]
        env = self.env | ({"PYTHONPATH": str(source)} if source else {})
        return self.fleet.launch(argv, port=port, env=env)

    def lines(self):
        return [line.split() for line in self.journal.read_text().split("\n")[:-1]]

    def workers(self):
        """Wait until every object is reconciled anew, and return by whom."""
        before = len(self.lines())

        def everything():
            done = {key: who for _, who, _, key, what in self.lines()[before:] if what == "start"}
            return done.keys() >= set(NAMES) and {who.partition("_")[0] for who in done.values()}

        return until(everything)

    def tenure(self, command, *args):
        kubeconfig = f"--kubeconfig={self.fleet.sandbox.kubeconfig}"
        return tenure(command, "-n", self.fleet.namespace, kubeconfig, *args)

    def findings(self):
        return {each["rule"] for each in json.loads(self.tenure("doctor", "-ojson").stdout)}

    def check(self):
        by_key = defaultdict(list)
        for _, who, token, key, _ in sorted(self.lines(), key=lambda line: float(line[0])):
            by_key[key].append((int(token), who))
        for key, terms in by_key.items():
            assert all(a == b or a[0] < b[0] for a, b in pairwise(terms)), key


def gauge(replica, name):
    lines = replica.get("/metrics")[1].splitlines()
    return next((float(line.split()[1]) for line in lines if line.startswith(f"{name}{{")), None)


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


def test_rollouts_from_the_first_release_turn_sharding_on_change_it_and_turn_it_off(crew, tmp_path):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", FIRST_RELEASE, "src"])
    subprocess.run(["tar", "-xC", tmp_path], input=archive, check=True)
    first = {"source": tmp_path / "src"}
    old = crew.start("first", *SHORT, **first)
    assert crew.workers() == {"first"}
    for name, flags, options in [
        ("four", ["--shards=4"], {}),
        ("three", ["--shards=3"], {}),
        ("again", [], first),
    ]:
        before, new = crew.workers(), crew.start(name, *flags, *SHORT, **options)
        until(lambda new=new: new.get("/readyz")[0] == 200)
        if flags:
            until(lambda new=new: gauge(new, "tenure_layout_waiting"))
            until(lambda: crew.findings() == {"waiting-for-layout"})
        else:
            crew.fleet.renewals(14)
        assert crew.workers() == before and old.stop() == 0
        assert crew.workers() == {name}
        old = new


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
