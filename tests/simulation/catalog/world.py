"""A cluster, its leader, the brokers and the clock."""

import copy
import random
import time
import uuid
from contextlib import ExitStack, contextmanager
from unittest import mock

from support.broker_state import BrokerState, Call

from simulation.catalog.leader import Leader
from simulation.catalog.objects import Objects, clone
from simulation.catalog.referee import Referee
from tenure.catalog.api.kinds import BINDINGS, CLUSTER, INSTANCES
from tenure.catalog.brokers.offerings import read_catalog
from tenure.catalog.osb.outcomes import Reply
from tenure.catalog.provisioning import brokered_object, operations
from tenure.catalog.rules.rotations import written

HOME, MOVED, STRANGER = "http://home", "http://moved", "http://stranger"
NAMESPACE = "shop"
# Each is whether the broker carries the request out, and what the leader hears.
FAULTS = [
    (False, Reply(failure="connection refused", sent=False)),
    (False, Reply(503, {})),
    (False, Reply(422, {"error": "ConcurrencyError"})),
    (False, Reply(404)),
    (True, Reply(500, {})),
    (True, Reply(failure="no answer")),
    (True, Reply(200)),
]


class World:
    """Everything in one history. The seed chooses the brokers' habits, and every later chance."""

    def __init__(self, seed):
        self.seed, self.random, self.clock = seed, random.Random(seed), 1.8e9
        chance = self.random.random
        home, stranger = BrokerState("db"), BrokerState("db")
        self.brokers = {HOME: home, MOVED: home, STRANGER: stranger}
        home.offer_fetching(chance() < 0.5)
        home.service["binding_rotatable"] = home.plan("small")["binding_rotatable"] = chance() < 0.5
        stranger.catalog = home.catalog
        habits = {"polls": self.random.choice([0, 0, 3]), "halts": chance() < 0.5}
        habits |= {"reveals_once": chance() < 0.3, "conflicts_late": chance() < 0.15}
        for broker in (home, stranger):
            vars(broker).update(habits)
        self.fault_rate = self.random.choice([0, 0.15, 0.4])
        # Whether the broker's URL changes. The first release's backups do not say where it was, and
        # a second broker that has the same chosen id cannot be told from the first.
        self.roaming = chance() < 0.4
        self.first_release = not self.roaming and chance() < 0.4
        self.url, self.urls, self.names = HOME, {HOME}, 0
        self.referee, self.log = Referee(self.brokers), []
        self.objects = Objects(self.now, self._gone)
        self.leader = None

    def now(self):
        return written(self.clock)

    def _gone(self, obj):
        if obj["kind"] in (INSTANCES.kind, BINDINGS.kind):
            self.log.append(f"{obj['metadata']['name']} is gone")
            self.referee.gone(obj)

    @contextmanager
    def running(self):
        """Give the shipped code this world's clock and chances."""
        with ExitStack() as stack:
            for target, name, value in (
                (time, "time", lambda: self.clock),
                (time, "monotonic", lambda: self.clock),
                (operations, "now", self.now),
                (brokered_object, "now", self.now),
                (random, "choice", self.random.choice),
                (random, "uniform", self.random.uniform),
                (uuid, "uuid4", lambda: f"rotated-{self.random.getrandbits(32)}"),
            ):
                stack.enter_context(mock.patch.object(target, name, value))
            self.new_cluster()
            try:
                yield
            finally:
                self.leader.die()

    def tick(self, seconds):
        self.clock += seconds
        # A broker goes on working while nobody polls it.
        for broker in (self.brokers[HOME], self.brokers[STRANGER]) if seconds > 1 else ():
            for key, running in list(broker.running.items()):
                if self.random.random() < seconds / 60:
                    ids = ("", key) if running["operation"].endswith("bind") else (key, "")
                    broker.answer(Call("poll", *ids, {}, {}))
        for obj in self.all():
            self.referee.observe(obj, self.secret_of(obj))

    def settle(self, rounds):
        for _ in range(rounds):
            self.leader.finish()
            self.tick(70)
            for begin in list(self.leader.work()):
                begin()
                self.leader.finish()

    def all(self, *resources):
        return [
            o
            for r in resources or (INSTANCES, BINDINGS)
            for o in self.objects.of(r.plural).values()
        ]

    def secret_of(self, obj):
        return self.objects.of("secrets").get(f"{NAMESPACE}/{obj['metadata']['name']}")

    def pick(self, *resources):
        living = [o for o in self.all(*resources) if "deletionTimestamp" not in o["metadata"]]
        return self.random.choice(living) if living else None

    def call(self, endpoint, method, path, *, query, body, user):
        broker, call = self.brokers[endpoint.url], Call.of(method, path, query, clone(body or {}))
        key, store = (
            (call.binding, broker.bindings) if call.binding else (call.instance, broker.instances)
        )
        obj = next(
            o
            for o in self.all(BINDINGS if call.binding else INSTANCES)
            if repr(key) in repr(o.get("status"))
        )
        faulty = self.random.random() < self.fault_rate
        applied, reply = self.random.choice(FAULTS) if faulty else (True, None)
        if applied:
            existed = key in store
            self.referee.observe(obj, self.secret_of(obj))
            self.referee.before(broker, call, obj)
            status, answer = broker.answer(call)
            self.referee.after(broker, call, obj, existed)
            reply = reply or Reply(status, clone(answer))
        heard = reply.status, (reply.body or {}).get("state"), "applied" if applied else "lost"
        name = obj["metadata"]["name"]
        self.log.append(f"  {name}: {call.operation} {key} at {endpoint.url}: {heard}")
        return reply

    def new_cluster(self, first_version=0):
        if self.leader:
            self.leader.die()
        version = first_version or self.objects.version
        self.objects = Objects(self.now, self._gone)
        self.objects.version = version
        for name in (NAMESPACE, "kube-system"):
            self.objects.create({"kind": "Namespace", "metadata": {"name": name}})
        for resource in (INSTANCES, BINDINGS):
            metadata = {"name": resource.name, "finalizers": ["cleanup"]}
            self.objects.create({"kind": "CustomResourceDefinition", "metadata": metadata})
        self.point_at(self.url)
        self.leader = Leader(self.objects, self.call)

    def point_at(self, url):
        """Store the broker, and its classes and plans, as after a fetch of its catalog."""
        self.url = url
        self.urls.add(url)
        broker = {"kind": CLUSTER.brokers.kind, "metadata": {"name": "db"}, "spec": {"url": url}}
        (offering,) = read_catalog(broker, copy.deepcopy(self.brokers[url].catalog)).offerings
        for resource in (CLUSTER.brokers, CLUSTER.classes, CLUSTER.plans):
            self.objects.of(resource.plural).clear()
        for obj in (
            broker | {"status": {"reconciledGeneration": 1}},
            offering.service,
            *offering.plans,
        ):
            self.objects.create(obj)

    def create(self, resource, spec):
        self.names += 1
        metadata = {"name": f"{resource.kind[7:].lower()}-{self.names}", "namespace": NAMESPACE}
        head = {"apiVersion": resource.api_version, "kind": resource.kind}
        return self.objects.create(head | {"metadata": metadata, "spec": spec})["metadata"]["name"]
