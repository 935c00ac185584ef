"""What a strict OSB 2.17 broker holds and answers, with no I/O. `support.broker` serves it."""

import base64
import json
import secrets
from dataclasses import dataclass, field

SCHEMA = {"properties": {"size": {"type": "integer"}, "password": {"minLength": 8}}}
ASKED = ("plan_id", "parameters")
# Besides those, what a repeated PUT must repeat in order to get 200 and not 409.
ATTRIBUTES = ("service_id", "organization_guid", "space_guid", "context", "bind_resource")


def catalog(name):
    """One service, `name`, with the plans `small` and `large`."""
    schemas = {
        "service_instance": {"create": {"parameters": SCHEMA}, "update": {"parameters": SCHEMA}}
    }
    plans = [
        {"id": f"{name}-{plan}", "name": plan, "description": plan, "schemas": schemas}
        for plan in ("small", "large")
    ]
    service = {"id": name, "name": name, "description": "A database", "plans": plans}
    return {"services": [service | {"bindable": True, "plan_updateable": True}]}


@dataclass
class Call:
    # catalog, provision, update, deprovision, bind, unbind, poll or fetch.
    operation: str
    instance: str
    binding: str
    query: dict
    body: dict
    headers: dict = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, method, path, *rest):
        """`path` is the segments that follow /v2/."""
        polled = path[-1] == "last_operation"
        instance, binding = [*path[1::2], "", ""][:2]
        make, remove = ("bind", "unbind") if binding else ("provision", "deprovision")
        read = "poll" if polled else "fetch" if instance else "catalog"
        operation = {"PUT": make, "DELETE": remove, "PATCH": "update", "GET": read}[method]
        return cls(operation, instance, binding, *rest)

    @property
    def user(self):
        """The originating identity, or None if the call carried none."""
        header = self.headers.get("X-Broker-API-Originating-Identity")
        return header and json.loads(base64.b64decode(header.split()[1]))


def _pick(body, names):
    return {name: body[name] for name in names if name in body}


class BrokerState:
    """A broker's catalog, instances and bindings. Tests read and edit them freely."""

    def __init__(self, name, same_as=None):
        self.name, self.catalog = name, catalog(name)
        self.instances, self.bindings, self.running = {}, {}, {}
        if same_as:
            for shared in ("name", "catalog", "instances", "bindings", "running"):
                setattr(self, shared, getattr(same_as, shared))
        # With `polls`, operations are asynchronous, and end in `ending` after that many polls.
        self.polls, self.ending = 0, "succeeded"
        self.reveals_once = False
        # What each new binding gets as its `metadata`, such as `expires_at` and `renew_before`.
        self.binding_metadata = {}
        # Whether a DELETE halts a creation that is running. Otherwise it gets ConcurrencyError.
        self.halts = False
        # Whether a PUT of an id that exists gets 202, and its poll "failed: already exists".
        self.conflicts_late = False
        self._operations, self._conflicts = 0, set()

    @property
    def service(self):
        """The first service of the catalog, to edit in place."""
        return self.catalog["services"][0]

    def plan(self, name):
        """The plan of that service with this name or id, to edit in place."""
        return next((p for p in self.service["plans"] if name in (p["name"], p["id"])), {})

    def offer_fetching(self, offered=True):
        self.service.update(instances_retrievable=offered, bindings_retrievable=offered)

    def passwords(self):
        return {each["credentials"]["password"] for each in list(self.bindings.values())}

    def hold(self, identifier, plan="small", **parameters):
        """Have an instance that another platform made."""
        asked = {"plan_id": self.plan(plan)["id"]}
        asked |= {"parameters": parameters} if parameters else {}
        attributes = {"service_id": self.service["id"], "space_guid": "elsewhere"}
        self.instances[identifier] = {"asked": asked, "attributes": attributes}
        self.instances[identifier] |= {"instance": identifier, "data": secrets.token_hex(8)}
        return self.instances[identifier]

    def answer(self, call):
        key, store = (
            (call.binding, self.bindings) if call.binding else (call.instance, self.instances)
        )
        if call.operation == "catalog":
            return 200, self.catalog
        if call.operation == "poll":
            return self._poll(key, store, call.query.get("operation"))
        if call.operation == "fetch":
            return self._fetch(call, key, store)
        if running := self.running.get(key):
            if running["operation"] == call.operation:
                return 202, {"operation": running["token"]}
            halting = call.operation in ("deprovision", "unbind") and self.halts
            if not halting or running["operation"] == "update":
                return 422, {"error": "ConcurrencyError"}
            del self.running[key]
        if maintenance := call.body.get("maintenance_info"):
            held = store.get(key, {}).get("asked", {})
            offered = self.plan(call.body.get("plan_id") or held.get("plan_id"))
            if maintenance["version"] != offered.get("maintenance_info", {}).get("version"):
                return 422, {"error": "MaintenanceInfoConflict"}
        if call.operation in ("provision", "bind"):
            return self._create(call, key, store)
        if key not in store:
            return (400 if call.operation == "update" else 410), {}
        if call.operation == "update":
            return self._start(call, key, lambda: self._update(call, store[key])) or (200, {})
        if not call.binding and any(each["instance"] == key for each in self.bindings.values()):
            return 400, {"description": "it still has bindings"}
        return self._start(call, key, lambda: store.pop(key)) or (200, {})

    def _create(self, call, key, store):
        request = {"asked": _pick(call.body, ASKED), "attributes": _pick(call.body, ATTRIBUTES)}
        predecessor = call.body.get("predecessor_binding_id")
        if held := store.get(key):
            if self.conflicts_late:
                self._conflicts.add(token := self._token())
                return 202, {"operation": token}
            same = _pick(held, request) == request and held["instance"] == call.instance
            if same or (predecessor and predecessor == held.get("predecessor")):
                return 200, self._reveal(held)
            return 409, {}
        if call.binding and call.instance not in self.instances:
            return 400, {"description": "no such instance"}
        if predecessor:
            plan = self.plan(self.instances[call.instance]["asked"]["plan_id"])
            if not plan.get("binding_rotatable", self.service.get("binding_rotatable")):
                return 400, {"description": "its bindings cannot be rotated"}
            if self.bindings.get(predecessor, {}).get("instance") != call.instance:
                return 400, {"description": "no such predecessor"}
            request = _pick(self.bindings[predecessor], request) | {"predecessor": predecessor}
        held = store[key] = request | {"instance": call.instance}
        if call.binding:
            held["credentials"] = {"password": secrets.token_hex(8), "port": 5432}
            held["metadata"] = dict(self.binding_metadata)
        else:
            # What the customer stored. An instance that is made again under its id has other data.
            held["data"] = secrets.token_hex(8)
            plan = self.plan(call.body.get("plan_id"))
            held |= _pick(plan, ["maintenance_info"])
        return self._start(call, key, lambda: None) or (201, self._reveal(held))

    def _update(self, call, held):
        asked = _pick(call.body, ASKED)
        if "parameters" in asked:
            # A parameter that an update leaves out keeps its value.
            asked["parameters"] = held["asked"].get("parameters", {}) | asked["parameters"]
        held["asked"].update(asked)
        held["attributes"].update(_pick(call.body, ["context"]))
        held |= _pick(call.body, ["maintenance_info"])

    def _fetch(self, call, key, store):
        flag = "bindings_retrievable" if call.binding else "instances_retrievable"
        # Fetching is the only way to get the credentials of an asynchronous binding.
        offered = self.service.get(flag) or (call.binding and self.polls)
        running = self.running.get(key, {}).get("operation")
        if running == "update" and offered:
            return 422, {"error": "ConcurrencyError"}
        if not offered or key not in store or running:
            return 404, {}
        held = store[key]
        if call.binding:
            return 200, self._reveal(held) | _pick(held["asked"], ["parameters"])
        known = _pick(held["attributes"], ["service_id"]) | _pick(held, ["maintenance_info"])
        return 200, held["asked"] | known

    def _token(self):
        self._operations += 1
        return f"op {self._operations}/&"

    def _start(self, call, key, finish):
        if not self.polls:
            finish()
            return None
        ending = "succeeded" if call.operation in ("deprovision", "unbind") else self.ending
        token = self._token()
        self.running[key] = {"operation": call.operation, "token": token, "left": self.polls}
        self.running[key] |= {"finish": finish, "ending": ending}
        return 202, {"operation": token}

    def _poll(self, key, store, token):
        if token in self._conflicts:
            return 200, {"state": "failed", "description": "already exists"}
        if running := self.running.get(key):
            running["left"] -= 1
            if running["left"]:
                return 200, {"state": "in progress"}
            del self.running[key]
            store.get(key, {})["state"] = running["ending"]
            if running["ending"] == "succeeded" and key in store:
                running["finish"]()
        if key not in store:
            return 410, {}
        return 200, {"state": store[key].get("state", "succeeded"), "description": "out of disks"}

    def _reveal(self, thing):
        hidden = "credentials" not in thing or (self.reveals_once and thing.get("revealed"))
        thing["revealed"] = True
        shown = {} if hidden else {"credentials": thing["credentials"]}
        return shown | ({"metadata": thing["metadata"]} if thing.get("metadata") else {})
