"""A restore drill: a second cluster gets a backup, is used carelessly, and loses its namespace."""

from simulation.catalog import events
from simulation.catalog.referee import Referee, Violation
from simulation.catalog.world import HOME, NAMESPACE, World
from tenure.catalog.api.kinds import RECORD
from tenure.catalog.rules.inheritance import all_ids, current_id
from tenure.kube.objects import annotations_of

DRILL = "drill"
CARELESS = [events.bind, events.edit, events.rotate, events.rotate, events.delete, events.crash]
CARELESS += [events.damage_secret]


class DrillReferee(Referee):
    """Judges the second cluster's requests by what the first one has."""

    def __init__(self, live):
        super().__init__(live.brokers)
        self._live = live

    def observe(self, obj, secret):
        pass

    def gone(self, obj):
        pass

    def before(self, broker, call, obj):
        key = call.binding or call.instance
        held = (broker.bindings if call.binding else broker.instances).get(key)
        if held and call.operation in ("update", "deprovision", "unbind"):
            used = {current_id(o) for o in self._live.all() if _is_wanted(o)}
            if held.get("for") != DRILL or key in used:
                raise Violation(f"the drill sent {call.operation} for the live {key}")
            self._live.referee.seen["deleted by the drill that made it"] += 1

    def after(self, broker, call, obj, existed):
        super().after(broker, call, {"metadata": {"name": DRILL}}, existed)
        if call.operation == "provision" and call.instance in broker.instances and not existed:
            # A broker that would not say has made it anew, which the first cluster cannot see.
            self._live.referee.start_over(obj["metadata"]["name"])


def _is_wanted(obj):
    accepted = "externalProperties" in obj.get("status", {})
    return accepted and "deletionTimestamp" not in obj["metadata"]


class Drill(World):
    """The second cluster. It shares the first one's brokers, clock, chances and transcript."""

    def __init__(self, live):
        vars(self).update(vars(live))
        self.now, self.leader, self.referee = live.now, None, DrillReferee(live)
        self.names += 1000
        self.new_cluster(first_version=live.random.randrange(10**6, 10**12))


def drill(live):
    # A chosen id that no manager has seen yet belongs to whichever cluster asks first.
    seen = [o for o in live.all() if RECORD in annotations_of(o)]
    backup = events.back_up(live, seen, excused=set())
    second = Drill(live)
    try:
        for obj in backup:
            second.objects.create(obj)
        for _ in range(6):
            _work(live, second, live.random.choice([20, 150]))
            event = live.random.choice(CARELESS)
            live.log.append(f"in the drill: {event.__name__}")
            event(second)
        _end(live, second)
    finally:
        second.leader.die()


def _work(live, second, steps):
    for _ in range(steps):
        live.tick(live.random.choice([0, 0, 0, 1, 5]))
        if work := list(live.random.choice([live, second, second]).leader.work()):
            live.random.choice(work)()


def _end(live, second):
    live.log.append("the drill's namespace is deleted")
    namespace = second.objects.of("namespaces")[NAMESPACE]
    second.objects.patch(namespace, {"metadata": {"finalizers": ["kubernetes"]}})
    for obj in (namespace, *second.all()):
        second.objects.delete(obj)
    second.fault_rate = 0
    for _ in range(40):
        if second.all():
            live.tick(70)
            second.settle(1)
    if second.all():
        raise Violation(f"the drill does not end: {second.all()}")
    known = {each: o["metadata"]["name"] for o in live.all() for each in all_ids(o)}
    current = set(map(current_id, live.all()))
    for store in (live.brokers[HOME].instances, live.brokers[HOME].bindings):
        for key in [key for key, held in store.items() if held.get("for") == DRILL]:
            traced = any(key in message for message in second.objects.events)
            # The first cluster may have unbound a retired id just before the drill bound it anew.
            if key in current or (key in known and not traced):
                store[key]["for"] = known[key]
            elif traced:
                del store[key]
            else:
                raise Violation(f"the drill has forgotten {key} without a trace")
    live.referee.seen["drills"] += 1
