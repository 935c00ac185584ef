"""One history: users, disasters, crashes and faults at random, then calm, then deletion of all."""

import copy
import random
import time
import uuid
from contextlib import ExitStack
from unittest import mock

from support.broker_state import BrokerState, Call
from support.catalog import as_restored

from simulation.catalog.leader import Leader
from simulation.catalog.objects import Objects, clone, merged
from simulation.catalog.referee import Referee, Violation
from tenure.catalog.api.kinds import BINDINGS, CLUSTER, DEPROVISION_ALL, INSTANCES
from tenure.catalog.brokers.offerings import read_catalog
from tenure.catalog.osb.client import Reply
from tenure.catalog.provisioning import brokered_object, operations
from tenure.catalog.shared.rotations import written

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


class History:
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
        self.objects = Objects(self.now, self.referee_gone)
        self.leader = None

    def now(self):
        return written(self.clock)

    def referee_gone(self, obj):
        if obj["kind"] != "Secret":
            self.log.append(f"{obj['metadata']['name']} is gone")
            self.referee.gone(obj)

    def run(self):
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
            stack.callback(lambda: self.leader.die())
            try:
                self._play()
            except Violation as violation:
                violation.add_note(f"seed {self.seed}:\n" + "\n".join(self.log[-60:]))
                raise
        return self.referee.seen

    def _play(self):
        self._new_cluster()
        events = {self.provision: 3, self.bind: 4, self.edit: 2, self.rotate: 2, self.delete: 2}
        events |= {self.crash: 5, self.restore: 2, self.swap_names: 1, self.damage_secret: 1}
        events |= {self.point_elsewhere: 2 * self.roaming, self.fail_next: 1}
        self.provision()
        for _ in range(25):
            for _ in range(self.random.choice([3, 20, 120])):
                self._tick(self.random.choice([0, 0, 0, 1, 5]))
                if work := list(self.leader.work()):
                    self.random.choice(work)()
            (event,) = self.random.choices(list(events), list(events.values()))
            self.log.append(event.__name__)
            event()
        self.fault_rate, self.brokers[HOME].ending = 0, "succeeded"
        self._settle(12)
        self._check_usable()
        self._delete_everything()

    def _tick(self, seconds):
        self.clock += seconds
        # A broker goes on working while nobody polls it.
        for broker in (self.brokers[HOME], self.brokers[STRANGER]) if seconds > 1 else ():
            for key, running in list(broker.running.items()):
                if self.random.random() < seconds / 60:
                    ids = ("", key) if running["operation"].endswith("bind") else (key, "")
                    broker.answer(Call("poll", *ids, {}, {}))
        for obj in self.all():
            self.referee.observe(obj, self.secret_of(obj))

    def _settle(self, rounds):
        for _ in range(rounds):
            self.leader.finish()
            self._tick(70)
            for begin in list(self.leader.work()):
                begin()
                self.leader.finish()

    def _check_usable(self):
        """With one honest broker, what the manager gave its own id must end up usable."""
        for obj in self.all(INSTANCES) if self.urls == {HOME} else ():
            name, status = obj["metadata"]["name"], obj["status"]
            own = obj["spec"].get("externalID", "uid").startswith("uid")
            wanted = own and "deletionTimestamp" not in obj["metadata"]
            if wanted and status["lastConditionState"] not in ("Ready", "Failed"):
                raise Violation(f"{name} is stuck: {status}")
            self.referee.seen[f"{status.get('origin')} and {status['lastConditionState']}"] += 1

    def _delete_everything(self):
        if self.random.random() < 0.3:
            self.log.append("the CRDs are deleted")
            crds = list(self.objects.of("customresourcedefinitions").values())
            for obj in [*crds, *self.all()]:
                self.objects.delete(obj)
            self._settle(3)
            for crd in crds:
                self.objects.patch(crd, {"metadata": {"annotations": {DEPROVISION_ALL: "true"}}})
        for obj in self.all():
            self.referee.unwanted.add(obj["metadata"]["name"])
            self.objects.delete(obj)
        for _ in range(12):
            if self.all():
                self._settle(5)
                self._point_at(self.random.choice(sorted(self.urls)))
        for obj in self.all():
            # What is left must be waiting for a person, and say so.
            said = next(c["message"] for c in obj["status"]["conditions"] if c["type"] == "Ready")
            chosen = any(
                each["spec"].get("externalID", "").startswith("chosen") for each in self.all()
            )
            lost = any(
                each["for"] in self.referee.excused for each in self.brokers[HOME].bindings.values()
            )
            if self.urls == {HOME} and not (chosen or lost):
                raise Violation(f"{obj['metadata']['name']} cannot be deleted: {said}")
            self.referee.seen["left to a person"] += 1

    def all(self, *resources):
        return [
            o
            for r in resources or (INSTANCES, BINDINGS)
            for o in self.objects.of(r.plural).values()
        ]

    def secret_of(self, obj):
        return self.objects.of("secrets").get(f"{NAMESPACE}/{obj['metadata']['name']}")

    def _pick(self, *resources):
        living = [o for o in self.all(*resources) if "deletionTimestamp" not in o["metadata"]]
        return self.random.choice(living) if living else None

    def _call(self, endpoint, method, path, *, query, body, user):
        broker, call = self.brokers[endpoint.url], Call.of(method, path, query, clone(body or {}))
        key, store = (
            (call.binding, broker.bindings) if call.binding else (call.instance, broker.instances)
        )
        obj = next(
            o
            for o in self.all(BINDINGS if call.binding else INSTANCES)
            if f'"{key}"' in str(o).replace("'", '"')
        )
        faulty = self.random.random() < self.fault_rate
        applied, reply = self.random.choice(FAULTS) if faulty else (True, None)
        if applied:
            existed = key in store
            self.referee.before(broker, call, obj)
            status, answer = broker.answer(call)
            self.referee.after(broker, call, obj, existed)
            reply = reply or Reply(status, clone(answer))
        heard = f"{reply.status} {(reply.body or {}).get('state', '')}{' (applied)' * (faulty and applied)}"
        self.log.append(
            f"  {obj['metadata']['name']}: {call.operation} {key} at {endpoint.url}: {heard}"
        )
        return reply

    def _new_cluster(self):
        if self.leader:
            self.leader.die()
        version = self.objects.version
        self.objects = Objects(self.now, self.referee_gone)
        self.objects.version = version
        for name in (NAMESPACE, "kube-system"):
            self.objects.create({"kind": "Namespace", "metadata": {"name": name}})
        for resource in (INSTANCES, BINDINGS):
            metadata = {"name": resource.name, "finalizers": ["cleanup"]}
            self.objects.create({"kind": "CustomResourceDefinition", "metadata": metadata})
        self._point_at(self.url)
        self.leader = Leader(self.objects, self._call)

    def _point_at(self, url):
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

    def _create(self, resource, spec):
        self.names += 1
        metadata = {"name": f"{resource.kind[7:].lower()}-{self.names}", "namespace": NAMESPACE}
        head = {"apiVersion": resource.api_version, "kind": resource.kind}
        return self.objects.create(head | {"metadata": metadata, "spec": spec})["metadata"]["name"]

    def provision(self):
        if len(self.all(INSTANCES)) > 2:
            return
        spec = {"clusterServiceClassExternalName": "db", "clusterServicePlanExternalName": "small"}
        how = self.random.choice(["own"] * 5 + ["chosen", "taken", "imported"] * (not self.roaming))
        if how != "own":
            spec |= {"externalID": f"chosen-{self.names}", "adopt": how == "imported"}
        if how in ("taken", "imported"):
            self.brokers[HOME].hold(spec["externalID"], "db-small")
        name = self._create(INSTANCES, spec)
        self.log[-1:] = [f"provision {name}, {how}"]
        if how == "imported":
            self.referee.imported.add(name)

    def bind(self):
        if (instance := self._pick(INSTANCES)) and len(self.all(BINDINGS)) < 3:
            rotation = self.random.choice(
                [{"gracePeriod": "5s"}, {"interval": "200s", "gracePeriod": "0s"}, {}]
            )
            reference = {"name": instance["metadata"]["name"]}
            self._create(BINDINGS, {"instanceRef": reference, "rotation": rotation})

    def edit(self):
        if instance := self._pick(INSTANCES):
            spec = {"parameters": {"size": self.random.randrange(3)}}
            if self.random.random() < 0.3:
                spec = {"clusterServicePlanExternalName": self.random.choice(["small", "large"])}
                self.referee.replanned.add(instance["metadata"]["name"])
            self.objects.patch(instance, {"spec": spec})

    def rotate(self):
        if binding := self._pick(BINDINGS):
            requests = binding["spec"].get("rotationRequests", 0) + 1
            self.objects.patch(binding, {"spec": {"rotationRequests": requests}})

    def delete(self):
        if obj := self._pick():
            self.log[-1] += f" {obj['metadata']['name']}"
            if obj["kind"] == INSTANCES.kind and self.random.random() < 0.2:
                self.objects.patch(obj, {"spec": {"deletionPolicy": "Retain"}})
            else:
                self.referee.unwanted.add(obj["metadata"]["name"])
            self.objects.delete(obj)

    def crash(self):
        self.leader.die()
        self.leader = Leader(self.objects, self._call)

    def restore(self):
        """Lose the cluster at this very moment, and restore a backup of that moment in a new one."""
        backup = []
        for obj in [*self.all(), *self.objects.of("secrets").values()]:
            name, status, restored = (
                obj["metadata"]["name"],
                obj.get("status", {}),
                as_restored(obj),
            )
            if "deletionTimestamp" in obj["metadata"]:
                # Backups leave these out, and so their bindings lose their instance.
                self.referee.excused.add(name)
                continue
            if status.get("origin") == "Unknown" and "externalProperties" not in status:
                # No backup can show whether an id that the user chose has been created for us.
                self.referee.excused.add(name)
            elif (
                self.first_release
                and obj["kind"] == INSTANCES.kind
                and "externalProperties" in status
            ):
                restored["metadata"].pop("annotations", None)
            if obj["kind"] != "Secret" or self.random.random() < 0.9:
                backup.append(merged(clone(restored), {"metadata": {"namespace": NAMESPACE}}))
        self._new_cluster()
        for obj in backup:
            self.objects.create(obj)

    def swap_names(self):
        first, second = self.brokers[HOME].service["plans"]
        first["name"], second["name"] = second["name"], first["name"]
        self._point_at(self.url)

    def point_elsewhere(self):
        self._point_at(self.random.choice([HOME, HOME, MOVED, STRANGER]))
        self.log[-1] += f" {self.url}"

    def damage_secret(self):
        if (binding := self._pick(BINDINGS)) and (secret := self.secret_of(binding)):
            self.objects.patch(secret, {"data": None})

    def fail_next(self):
        self.brokers[HOME].ending = self.random.choice(["succeeded", "failed"])
