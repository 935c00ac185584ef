"""The leader is killed before and after every API write and every broker call."""

import base64
import contextlib
import functools
import http.client
import itertools
from collections import Counter

import pytest
from support.catalog import SECRETS
from support.crashes import Freezer, FreezingRelay, points_of
from support.waiting import until

from tenure.catalog.api.kinds import BINDINGS, CLUSTER, INSTANCES
from tenure.catalog.rules.origins import record_of
from tenure.catalog.shared.limits import CALLS_AT_ONCE

pytestmark = pytest.mark.full

# How many polls an operation takes, and whether credentials are revealed only once.
HABITS = {
    "sync": (0, False),
    "sync-once": (0, True),
    "async": (2, False),
    "async-once": (2, True),
}
LIFE = ("provision", "update", "bind", "unbind", "deprovision")


class Trial:
    """For each habit of a broker, enough instances to be at every point of an operation at once."""

    def __init__(self, tenant, new_broker, freezer, start):
        self.tenant, self.freezer = tenant, freezer
        self._new_broker, self._start = new_broker, start
        self.leaders = [start()]
        self.brokers, self.broker_of, self.names = [], {}, {}

    def rehearse(self, operations, habits):
        """Learn each operation's points from a run without faults, and take on as many names."""
        self._enrol({habit: [habit] for habit in habits})
        self.points = {}
        for operation in operations:
            self.freezer.arm({})
            self.ask(operation)
            self.settle(operation)
            for habit in habits:
                steps = self.freezer.steps[habit]
                # An empty rehearsal would make every later check pass.
                calls = ["bind", "unbind"] if operation == "rotate" else [operation]
                assert [step for step in steps if step in LIFE] == calls and len(steps) >= 3, steps
                assert steps.count("poll") == HABITS[habit][0] * len(calls), steps
                self.points[operation, habit] = points_of(steps)
        self.clear()
        self.settle("deprovision")
        needed = {h: max(len(self.points[each, h]) for each in operations) for h in habits}
        self._enrol({h: [f"{h}-{number}" for number in range(needed[h])] for h in habits})

    def _enrol(self, names):
        self.names, self.broker_of = names, {}
        for habit, group in names.items():
            for number, name in enumerate(group):
                # A frozen object keeps its place in its broker's lane.
                if number % CALLS_AT_ONCE == 0:
                    self._add_broker(*HABITS[habit])
                self.broker_of[name] = self.brokers[-1]
        for broker in self.brokers:
            self.tenant.shows(CLUSTER.brokers, broker.name, "Ready")

    def _add_broker(self, polls, reveals_once):
        broker = self._new_broker()
        broker.polls, broker.reveals_once = polls, reveals_once
        broker.catalog["services"][0]["bindings_retrievable"] = bool(polls)
        broker.fault = self.freezer.broker_fault
        self.tenant.create(CLUSTER.brokers, broker.name, spec={"url": broker.url})
        self.brokers.append(broker)

    def ask(self, operation):
        tenant = self.tenant
        for name, broker in self.broker_of.items():
            match operation:
                case "provision":
                    tenant.provision(name, broker, parameters={"size": 1})
                case "update":
                    change = {"clusterServicePlanExternalName": "large", "parameters": {"size": 2}}
                    tenant.edit(INSTANCES, name, **change)
                case "bind":
                    tenant.bind(name, name)
                case "rotate":
                    tenant.edit(BINDINGS, name, rotationRequests=1, rotation={"gracePeriod": "0s"})
                case _:
                    tenant.delete(BINDINGS if operation == "unbind" else INSTANCES, name)

    def crash(self, operation):
        """Ask for the operation, and kill the leader once an object is at each of its points."""
        wanted = {
            name: point
            for habit, names in self.names.items()
            for name, point in zip(names, self.points[operation, habit], strict=False)
        }
        self.freezer.arm(wanted)
        self.ask(operation)
        with contextlib.suppress(AssertionError):
            until(lambda: len(self.freezer.reached) == len(wanted))
        assert self.freezer.reached == wanted
        # With the others at rest, no request of this leader can arrive after its death.
        self.settle(operation, but=wanted)
        self.leaders[-1].vanish()
        self.freezer.arm({})

    def take_over(self):
        self.leaders.append(self._start())

    def settle(self, operation, but=()):
        resource = BINDINGS if operation in ("bind", "rotate", "unbind") else INSTANCES
        for name in self.broker_of.keys() - but:
            look = functools.partial(self.tenant.get, resource, name)
            try:
                until(lambda look=look: is_done(operation, look()))
            except AssertionError:
                raise AssertionError(f"{operation} never finished: {look()}") from None

    def clear(self):
        """Delete everything, as the deletion of a namespace would."""
        for resource in (INSTANCES, BINDINGS):
            self.tenant.api.request("DELETE", resource.path(self.tenant.namespace))

    def secrets(self):
        return {
            secret["metadata"]["name"]: {
                key: base64.b64decode(value).decode() for key, value in secret["data"].items()
            }
            for secret in self.tenant.list(SECRETS)
        }

    def calls(self, operation):
        """How often each instance was the subject of this call."""
        calls = itertools.chain.from_iterable(broker.calls for broker in self.brokers)
        return Counter(call.instance for call in calls if call.operation == operation)

    def assert_brokers_hold_what_the_cluster_holds(self):
        instances, bindings = (
            {obj["metadata"]["name"]: obj["spec"] for obj in self.tenant.list(resource)}
            for resource in (INSTANCES, BINDINGS)
        )
        asked, secrets = {broker.name: {} for broker in self.brokers}, {}
        for name, spec in instances.items():
            broker = self.broker_of[name]
            plan = f"{broker.name}-{spec['clusterServicePlanExternalName']}"
            asked[broker.name][spec["externalID"]] = {
                "plan_id": plan,
                "parameters": spec["parameters"],
            }
        assert asked == {
            broker.name: {key: held["asked"] for key, held in broker.instances.items()}
            for broker in self.brokers
        }
        held = {key: each for broker in self.brokers for key, each in broker.bindings.items()}
        assert {key: each["instance"] for key, each in held.items()} == {
            spec["externalID"]: instances[name]["externalID"] for name, spec in bindings.items()
        }
        for name, spec in bindings.items():
            secrets[name] = {k: str(v) for k, v in held[spec["externalID"]]["credentials"].items()}
        assert self.secrets() == secrets


def is_done(operation, obj):
    if operation in ("unbind", "deprovision"):
        return obj is None
    status = obj.get("status", {})
    if operation == "rotate":
        pending = {"retired", "successor"} & status.keys() or record_of(obj).others
        return status.get("rotationRequests") == 1 and not pending
    current = status.get("reconciledGeneration") == obj["metadata"]["generation"]
    return current and status.get("lastConditionState") == "Ready"


def finish_unwatched(broker):
    """A real broker goes on working while nobody polls it. This one counts polls instead."""
    paths = [*broker.instances]
    paths += [f"{each['instance']}/service_bindings/{key}" for key, each in broker.bindings.items()]
    with contextlib.closing(http.client.HTTPConnection(broker.url.removeprefix("http://"))) as peer:
        for path in paths * broker.polls:
            peer.request("GET", f"/v2/service_instances/{path}/last_operation")
            peer.getresponse().read()


@pytest.fixture
def trial(tenure_sandbox, installed, tenant, new_broker, start_manager, tmp_path):
    freezer = Freezer()
    relay = FreezingRelay(tenure_sandbox, tmp_path / "relay", freezer, tenant.namespace)
    flags = [f"--kubeconfig={relay.kubeconfig_like(installed)}", "--broker-timeout=1h"]
    yield Trial(tenant, new_broker, freezer, lambda: start_manager(*flags))
    relay.close()


def test_a_crash_at_any_point_of_a_life_repeats_nothing_and_orphans_nothing(trial):
    trial.rehearse(LIFE, HABITS)
    for operation in LIFE:
        trial.crash(operation)
        stored = trial.secrets()
        earlier = {each: trial.calls(each) for each in LIFE}
        trial.take_over()
        trial.settle(operation)
        trial.assert_brokers_hold_what_the_cluster_holds()

        made = {each: trial.calls(each) - earlier[each] for each in LIFE}
        if operation == "bind":
            # Only credentials that died with the leader, and are not repeated, cost a new binding.
            assert stored.items() <= trial.secrets().items()
            unrepeated = {key for b in trial.brokers if b.reveals_once for key in b.instances}
            rebound = made.pop("unbind")
            assert rebound and rebound <= Counter(unrepeated)
            made["bind"] -= rebound
            passwords = [secret["password"] for secret in trial.secrets().values()]
            shown = str(trial.tenant.list(BINDINGS)) + "".join(each.log for each in trial.leaders)
            assert not [password for password in passwords if password in shown]
        # The successor sends the interrupted call at most once, and no other.
        assert set(made.pop(operation).values()) == {1}
        assert not any(made.values())


def test_what_is_deleted_after_a_crash_at_any_point_of_its_creation_leaves_nothing(trial):
    trial.rehearse(("provision", "bind"), ("sync", "async"))
    for operations in (["provision"], ["provision", "bind"]):
        *finished, interrupted = operations
        for operation in finished:
            trial.ask(operation)
            trial.settle(operation)
        trial.crash(interrupted)
        trial.clear()
        for broker in trial.brokers:
            finish_unwatched(broker)
        trial.take_over()
        trial.settle("unbind")
        trial.settle("deprovision")
        trial.assert_brokers_hold_what_the_cluster_holds()


def test_a_crash_at_any_point_of_a_rotation_revokes_nothing_in_use_and_orphans_nothing(trial):
    def in_secrets():
        return {secret["password"] for secret in trial.secrets().values()}

    def at_brokers():
        return set().union(*(broker.passwords() for broker in trial.brokers))

    trial.rehearse(("provision", "bind", "rotate"), ("sync-once", "async"))
    for operation in ("provision", "bind"):
        trial.ask(operation)
        trial.settle(operation)
    old = in_secrets()
    trial.crash("rotate")
    assert in_secrets() <= at_brokers()
    trial.take_over()
    trial.settle("rotate")
    assert in_secrets() == at_brokers()
    assert len(in_secrets() - old) == len(trial.broker_of)
