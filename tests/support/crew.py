"""Replicas of a sharded operator, and the journal of their work on each key."""

import json
import os
import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from support import api
from support.fleet import LONG, SHORT, tenure
from support.ports import free_port
from support.waiting import until

OPERATOR = Path(__file__).with_name("sharded_operator.py")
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
        """The doctor's, apart from the one that the tests' long lease earns."""
        found = json.loads(self.tenure("doctor", "-ojson").stdout)
        return {each["rule"] for each in found} - {"no-deputies"}

    def check(self):
        by_key = defaultdict(list)
        for _, who, token, key, _ in sorted(self.lines(), key=lambda line: float(line[0])):
            by_key[key].append((int(token), who))
        for key, terms in by_key.items():
            assert all(a == b or a[0] < b[0] for a, b in pairwise(terms)), key


def gauge(replica, name):
    lines = replica.get("/metrics")[1].splitlines()
    return next((float(line.split()[1]) for line in lines if line.startswith(f"{name}{{")), None)


def roll_through_layouts(crew, **first):
    """Turn sharding on, change it and turn it off. `first` says how unsharded replicas start."""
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
