"""The status of an instance or a binding, as a state machine with no I/O.

The status is the only memory that survives a leader. Its `deprovisionStatus` or `unbindStatus` is
`Required` from before the first call until the broker says that nothing is left. "Orphan
mitigation" is OSB's term for deleting whatever a failed request may have created.
"""

from dataclasses import dataclass
from enum import Enum, auto

from tenure import set_condition
from tenure.catalog.osb.outcomes import Effect, Outcome
from tenure.kube.objects import get_condition, remove_condition
from tenure.kube.resources import Object

MITIGATING = "orphanMitigationInProgress"


@dataclass(frozen=True)
class Operation:
    """A kind of request to a broker: its name in the status, and its conditions' reasons."""

    name: str
    in_flight: str
    running: str
    done: str
    failed: str
    unanswered: str


PROVISION = Operation(
    "Provision",
    "ProvisionRequestInFlight",
    "Provisioning",
    "ProvisionedSuccessfully",
    "ProvisionCallFailed",
    "ErrorCallingProvision",
)
UPDATE = Operation(
    "Update",
    "UpdateInstanceRequestInFlight",
    "UpdatingInstance",
    "InstanceUpdatedSuccessfully",
    "UpdateInstanceCallFailed",
    "ErrorCallingUpdateInstance",
)
DEPROVISION = Operation(
    "Deprovision",
    "DeprovisionRequestInFlight",
    "Deprovisioning",
    "DeprovisionedSuccessfully",
    "DeprovisionCallFailed",
    "DeprovisionCallFailed",
)
BIND = Operation(
    "Bind",
    "BindingRequestInFlight",
    "Binding",
    "InjectedBindResult",
    "BindCallFailed",
    "BindCallFailed",
)
UNBIND = Operation(
    "Unbind",
    "UnbindingRequestInFlight",
    "Unbinding",
    "UnboundSuccessfully",
    "UnbindCallFailed",
    "UnbindCallFailed",
)
OPERATIONS = {each.name: each for each in (PROVISION, UPDATE, DEPROVISION, BIND, UNBIND)}


class Step(Enum):
    """What a controller does next for an instance or a binding."""

    POLL = auto()
    REMOVE = auto()
    # Provision, update or bind, whichever the spec needs.
    ADVANCE = auto()
    REST = auto()


def needs_deletion(status: Object) -> bool:
    """Whether the broker may hold something. `Failed` is how the original catalog gave up."""
    return (status.get("deprovisionStatus") or status.get("unbindStatus")) in ("Required", "Failed")


def next_step(status: Object, generation: int, *, deleting: bool) -> Step:
    if status.get("asyncOpInProgress"):
        return Step.POLL
    if deleting or status.get(MITIGATING):
        return Step.REMOVE if needs_deletion(status) else Step.REST
    return Step.REST if status.get("reconciledGeneration") == generation else Step.ADVANCE


class Progress:
    """Records each request and each answer of a broker in `status`, which is edited in place."""

    def __init__(self, status: Object, *, binding: bool) -> None:
        self.status = status
        self.creation, self.removal = (BIND, UNBIND) if binding else (PROVISION, DEPROVISION)
        self._deletion_field = "unbindStatus" if binding else "deprovisionStatus"
        self._binding = binding
        status.setdefault(self._deletion_field, "NotRequired")
        for flag in ("asyncOpInProgress", MITIGATING):
            status.setdefault(flag, False)

    @property
    def operation(self) -> Operation:
        """What the broker is being asked for."""
        if self.status[MITIGATING]:
            return self.removal
        return OPERATIONS[self.status.get("currentOperation") or self.creation.name]

    def begin(self, operation: Operation, generation: int, now: str) -> None:
        """Record the intent to make a request. Store the status before calling the broker."""
        status = self.status
        status[self._deletion_field] = "Required"
        repeat = (status.get("currentOperation"), status.get("observedGeneration"))
        if repeat != (operation.name, generation):
            status |= {"currentOperation": operation.name, "observedGeneration": generation}
            status |= {"operationStartTime": now, MITIGATING: False}
            remove_condition(self.status, "Failed")
            self.report(operation.in_flight, f"the {operation.name.lower()} request is being sent")

    def record(self, outcome: Outcome, now: str, *, repeated: bool) -> None:
        """Take in an answer. `repeated` means that an earlier request may have applied."""
        status, operation, effect = self.status, self.operation, outcome.effect
        if outcome.body.get("instance_usable") is False and not self._binding:
            status["unusable"] = True
        if effect is Effect.ACCEPTED:
            status |= {"asyncOpInProgress": True, "operationStartTime": now}
            status["lastOperation"] = outcome.body.get("operation") or ""
        if effect in (Effect.ACCEPTED, Effect.RUNNING):
            self._tell(operation.running, outcome.message or "the broker is working on it")
        elif effect is Effect.UNHEARD:
            usual = operation.failed if operation is self.removal else "ErrorPollingLastOperation"
            self._tell(outcome.reason or usual, outcome.message)
        else:
            self.stop_polling()
            if effect is not Effect.DONE:
                self._fail(operation, outcome, repeated)
            elif operation is self.removal:
                self._removed()
            else:
                self._succeed(operation)

    def stop_polling(self) -> None:
        self.status["asyncOpInProgress"] = False
        for key in ("lastOperation", "fetchingCredentials"):
            self.status.pop(key, None)

    def mitigate(self) -> None:
        self.status[MITIGATING] = True
        self._condition(True, "StartingInstanceOrphanMitigation", "deleting what may be left")

    def unchanged(self, generation: int) -> None:
        """Mark `generation` as done, because its spec asks for what the broker already has."""
        self.status["observedGeneration"] = generation
        self.status["inProgressProperties"] = self.status.get("externalProperties") or {}
        self._succeed(self.creation, repaired=False)

    def report(self, reason: str, message: str, *, ready: bool = False) -> None:
        set_condition(self.status, "Ready", ready, reason, message)
        failed = get_condition(self.status, "Failed")
        self.status["lastConditionState"] = "Ready" if ready else "Failed" if failed else reason

    def block(self, reason: str, message: str) -> None:
        if not self.status[MITIGATING]:
            remove_condition(self.status, "Failed")
        self._tell(reason, message)

    def _succeed(self, operation: Operation, *, repaired: bool = True) -> None:
        status = self.status
        status["externalProperties"] = status.pop("inProgressProperties", None) or {}
        if not self._binding:
            status["provisionStatus"] = "Provisioned"
        if repaired:
            status.pop("unusable", None)
        self._finish()
        remove_condition(self.status, "Failed")
        self.report(operation.done, "the broker has it as specified", ready=True)

    def _fail(self, operation: Operation, outcome: Outcome, repeated: bool) -> None:
        status = self.status
        reason = outcome.reason or (
            operation.failed if outcome.reply.status else operation.unanswered
        )
        if operation is self.removal:
            self._tell("OrphanMitigationFailed" if status[MITIGATING] else reason, outcome.message)
            return
        if outcome.effect is Effect.REFUSED and not repeated:
            status.pop("inProgressProperties", None)
            if operation is self.creation:
                status[self._deletion_field] = "NotRequired"
        if outcome.effect is Effect.BROKEN:
            self.mitigate()
        if outcome.final:
            self._finish()
            set_condition(status, "Failed", True, reason, outcome.message)
        self.report(reason, outcome.message)

    def _removed(self) -> None:
        status = self.status
        status[self._deletion_field] = "Succeeded"
        for key in ("inProgressProperties", "externalProperties", "unusable"):
            status.pop(key, None)
        if not self._binding:
            status["provisionStatus"] = "NotProvisioned"
        if status[MITIGATING]:
            status[MITIGATING] = False
            self._condition(False, "OrphanMitigationSuccessful", "nothing is left at the broker")
        else:
            self._finish()
            self.report(self.removal.done, "nothing is left at the broker")

    def _finish(self) -> None:
        self.status["reconciledGeneration"] = self.status.get("observedGeneration", 0)
        for key in ("currentOperation", "operationStartTime"):
            self.status.pop(key, None)

    def _tell(self, reason: str, message: str) -> None:
        """During a mitigation, Ready goes on showing the failure that caused it."""
        if self.status[MITIGATING]:
            self._condition(True, reason, message)
        else:
            self.report(reason, message)

    def _condition(self, value: bool, reason: str, message: str) -> None:
        set_condition(self.status, "OrphanMitigation", value, reason, message)
