"""The invariants, judged from what the users said and what the brokers did."""

import base64
from collections import Counter


class Violation(AssertionError):
    pass


class Referee:
    """Knows objects by name, which a restore keeps. A history uses each name once."""

    def __init__(self, brokers):
        self._brokers = brokers
        # The names that a user has deleted, and those whose services may stay at the broker.
        self.unwanted, self.excused = set(), set()
        self.replanned, self.imported, self.adopted = set(), set(), set()
        # By name, the `data` of an instance or the password of a binding that a customer relies on.
        self._in_use = {}
        self.seen = Counter()

    def observe(self, obj, secret):
        name, status = obj["metadata"]["name"], obj.get("status", {})
        if "externalProperties" in status:
            self.adopted.add(name)
        ready = status.get("lastConditionState") == "Ready"
        if obj["kind"] == "ServiceBinding":
            # Pods that use a Secret follow it, whatever its binding's status says by then.
            password = (secret or {}).get("data", {}).get("password")
            if password and (ready or name in self._in_use):
                self._in_use[name] = base64.b64decode(password).decode()
            return
        if not ready:
            return
        broker = self._brokers[status["placement"]["brokerURL"]]
        data = broker.instances[status["placement"]["instanceID"]]["data"]
        if self._in_use.setdefault(name, data) != data:
            raise Violation(f"{name} is Ready and empty, and its user had not asked")

    def start_over(self, name):
        """Let the instance be an empty one from now on."""
        self._in_use.pop(name, None)

    def before(self, broker, call, obj):
        """Judge a request that the broker is about to carry out for `obj`."""
        name = obj["metadata"]["name"]
        held = (broker.bindings if call.binding else broker.instances).get(
            call.binding or call.instance
        )
        if not held:
            return
        changed = call.body.get("plan_id", held["asked"]["plan_id"]) != held["asked"]["plan_id"]
        if call.operation == "update" and changed and name not in self.replanned:
            raise Violation(f"the plan of {name} was changed, and its user had not asked")
        if call.operation not in ("deprovision", "unbind"):
            return
        # An import is the user's only once it has succeeded.
        adopted = name in self.imported and name in self.adopted
        if "for" not in held and not adopted:
            raise Violation(f"{name} deleted what we did not create")
        precious = held["credentials"]["password"] if call.binding else held["data"]
        if name not in self.unwanted and (self._in_use.get(name) == precious or "for" not in held):
            raise Violation(f"{name} was deleted, and its user still wants it")
        self.seen["deleted as asked" if name in self.unwanted else "cleaned up or retired"] += 1

    def after(self, broker, call, obj, existed):
        held = (broker.bindings if call.binding else broker.instances).get(
            call.binding or call.instance
        )
        if held and not existed:
            held["for"] = obj["metadata"]["name"]

    def gone(self, obj):
        """Judge the end of an object."""
        name = obj["metadata"]["name"]
        if name in self.excused or obj.get("spec", {}).get("deletionPolicy") == "Retain":
            return
        for broker in self._brokers.values():
            for held in (*broker.instances.values(), *broker.bindings.values()):
                if held.get("for") == name:
                    raise Violation(f"{name} was forgotten, and a broker still holds it")
