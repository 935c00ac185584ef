"""The status of an instance or a binding, as a state machine with no I/O.

The status is the only memory that survives a leader. Its `deprovisionStatus` or `unbindStatus` is
`Required` from before the first call until the broker says that nothing is left. "Orphan
mitigation" is OSB's term for deleting whatever a failed request may have created.
"""

import time
from dataclasses import dataclass
from enum import Enum, auto

from tenure import Object, get_condition, set_condition
from tenure.catalog.api.kinds import ACCEPT_EMPTY
from tenure.catalog.osb.outcomes import Effect, Outcome
from tenure.catalog.rules.origins import CLAIMED, Origin, origin_of
from tenure.catalog.rules.rotations import expiry_of
from tenure.catalog.rules.verdicts import ADOPTED
from tenure.objects import remove_condition

MITIGATING = "orphanMitigationInProgress"
# `maybe` or `yes`, once a request of an import may have created what it was meant to find.
IMPORT_CREATED = "createdByImport"
# Set once a request may have made an empty instance in place of the restored one.
REPLACED = "replaced"
INJECTING = "ErrorInjectingBindResult"
UNUSABLE, MISSING, EXPIRED = "InstanceUnusable", "InstanceGoneAtBroker", "CredentialsExpired"
AS_SPECIFIED = "the broker has it as specified"
# The keys of `inProgressProperties` that matter only until the request succeeds.
IN_FLIGHT = ("placement", "sent", "sentParameters", "absent", "varied", "doubted")
LEFT_ALONE = "nothing was cleaned up, because this object may not have created it"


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


def is_owed(obj: Object) -> bool:
    """Whether the broker may hold something for `obj`, which may be restored and not yet seen."""
    status = obj.get("status") or {}
    return needs_deletion(status) or ("placement" not in status and origin_of(obj) in CLAIMED)


def is_unproven(status: Object) -> bool:
    """Whether the broker may hold something under an id that may be somebody else's."""
    accepted = "externalProperties" in status or status.get("provisionStatus") == "Provisioned"
    removing = status.get("currentOperation") in (DEPROVISION.name, UNBIND.name)
    unknown = status.get("origin") == Origin.UNKNOWN
    return unknown and needs_deletion(status) and not (accepted or removing)


def next_step(status: Object, generation: int, *, deleting: bool) -> Step:
    if status.get("asyncOpInProgress"):
        return Step.POLL
    settled = status.get("reconciledGeneration") == generation
    if deleting and is_unproven(status) and not settled:
        # Only the answer to the repeated request shows whose it is.
        return Step.ADVANCE
    if deleting or status.get(MITIGATING):
        return Step.REMOVE if needs_deletion(status) else Step.REST
    return Step.REST if settled and not status.get("updateDue") else Step.ADVANCE


def ask_for_empty(uid: str) -> str:
    return f"annotate this object with {ACCEPT_EMPTY}={uid}"


def impairment(status: Object, now: float) -> tuple[str, str] | None:
    """Return the reason and the message why something that was created cannot be used."""
    if status.get("missing"):
        return MISSING, "the broker says that it has no such instance; ask its operator why"
    if replaced := status.get(REPLACED):
        return MISSING, replaced["message"]
    if status.get("unusable"):
        advice = "an update may repair it, so raise spec.updateRequests"
        return UNUSABLE, f"the broker says that it is unusable; {advice}"
    if problem := status.get("secretProblem"):
        return INJECTING, problem
    if expiry_of(status) <= now:
        when = status["credentials"]["expiresAt"]
        return EXPIRED, f"the credentials expired at {when}; run tenure catalog rotate"
    return None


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

    def set_origin(self, origin: Origin) -> None:
        ordered = self.status.get("origin") in (Origin.CREATED, Origin.UNKNOWN)
        if origin == Origin.IMPORTED and ordered and needs_deletion(self.status):
            self.status.setdefault(IMPORT_CREATED, "maybe")
        self.status["origin"] = origin.value
        if origin != Origin.CREATED and self.status[MITIGATING] and not self._polling:
            # Tenure 0.1.0 began this clean-up, or the user has claimed the id since.
            self.status[MITIGATING] = False
            self._condition(False, "OrphanMitigationSkipped", LEFT_ALONE)

    def take_over(self, placement: Object) -> None:
        """Record that the broker may hold something that this object has not asked it for."""
        self.status |= {"placement": placement, self._deletion_field: "Required"}

    def doubt_contents(self, certainty: str, uid: str) -> None:
        """Record that the instance is (`yes`), or may be (`maybe`), a new and empty one."""
        what = {
            "yes": "the broker no longer had the instance, and has made a new, empty one",
            "maybe": "the broker did not say whether it had the instance, so this may be a new one",
        }
        message = f"{what.get(certainty, what['maybe'])}; to use it, {ask_for_empty(uid)}"
        self.status[REPLACED] = {"certainty": certainty, "message": message}

    def release(self, reason: str, message: str) -> None:
        """Let a deleted object go without a DELETE."""
        self.stop_polling()
        self.status |= {self._deletion_field: "NotRequired", MITIGATING: False}
        # An empty placement keeps a restored object from being taken up again.
        self.status.setdefault("placement", {})
        self.report(reason, message)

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
            polled = self._polling
            self.stop_polling()
            if effect is not Effect.DONE:
                if polled and effect is Effect.BROKEN and status.get("origin") in CLAIMED:
                    status["failedAtBroker"] = True
                self._fail(operation, outcome, repeated)
            elif operation is self.removal:
                self._removed()
            else:
                repaired = () if outcome.reason == ADOPTED else ("unusable",)
                for flag in (*repaired, "missing", "failedAtBroker", IMPORT_CREATED):
                    status.pop(flag, None)
                self._succeed(operation, self._success(operation, outcome))

    def _success(self, operation: Operation, outcome: Outcome) -> str:
        if outcome.reason == ADOPTED:
            return ": ".join(filter(None, ["it was taken over from the broker", outcome.message]))
        request = self.status.get("inProgressProperties") or {}
        anew = request.get("absent") or outcome.reply.status == 201
        if operation is not PROVISION or self.status.get("origin") not in CLAIMED:
            return AS_SPECIFIED
        if anew:
            return "the broker no longer had the instance, so this is a new, empty one"
        return "the broker did not say whether it had the instance, so this may be a new, empty one"

    @property
    def _polling(self) -> bool:
        return bool(self.status["asyncOpInProgress"])

    def stop_polling(self) -> None:
        self.status["asyncOpInProgress"] = False
        for key in ("lastOperation", "fetchingCredentials"):
            self.status.pop(key, None)

    def mitigate(self) -> None:
        self.status[MITIGATING] = True
        self._condition(True, "StartingInstanceOrphanMitigation", "deleting what may be left")

    def unchanged(self, generation: int, properties: Object | None = None) -> None:
        """Mark `generation` as done, because its spec asks for what the broker already has."""
        self.status["observedGeneration"] = generation
        self.status["inProgressProperties"] = properties or self.status.get("externalProperties")
        self._succeed(self.creation, AS_SPECIFIED)

    def reassess(self) -> None:
        """Bring Ready up to date for an object at rest. A failure of its last request stays."""
        if get_condition(self.status, "Failed"):
            return
        if impaired := impairment(self.status, time.time()):
            self.report(*impaired)
        elif self.status.get("lastConditionState") != "Ready":
            self.report(self.creation.done, AS_SPECIFIED, ready=True)

    def report(self, reason: str, message: str, *, ready: bool = False) -> None:
        set_condition(self.status, "Ready", ready, reason, message)
        failed = get_condition(self.status, "Failed")
        self.status["lastConditionState"] = "Ready" if ready else "Failed" if failed else reason

    def block(self, reason: str, message: str) -> None:
        if not self.status[MITIGATING]:
            remove_condition(self.status, "Failed")
        self._tell(reason, message)

    def _succeed(self, operation: Operation, message: str) -> None:
        status = self.status
        accepted = status.pop("inProgressProperties", None) or {}
        status["externalProperties"] = {k: v for k, v in accepted.items() if k not in IN_FLIGHT}
        if not self._binding:
            status["provisionStatus"] = "Provisioned"
        self._finish()
        status.pop("updateCause", None)
        remove_condition(self.status, "Failed")
        if impaired := impairment(status, time.time()):
            self.report(*impaired)
        else:
            self.report(operation.done, message, ready=True)

    def _fail(self, operation: Operation, outcome: Outcome, repeated: bool) -> None:
        status = self.status
        reason = outcome.reason or (
            operation.failed if outcome.reply.status else operation.unanswered
        )
        if operation is self.removal:
            self._tell("OrphanMitigationFailed" if status[MITIGATING] else reason, outcome.message)
            return
        if outcome.effect is Effect.TAKEN or (outcome.effect is Effect.REFUSED and not repeated):
            status.pop("inProgressProperties", None)
            if operation is self.creation:
                status[self._deletion_field] = "NotRequired"
        message = outcome.message
        if outcome.effect is Effect.BROKEN and status.get("origin") == Origin.CREATED:
            self.mitigate()
        elif outcome.effect is Effect.BROKEN:
            message += f"; {LEFT_ALONE}"
        if outcome.final:
            self._finish()
            set_condition(status, "Failed", True, reason, message)
        self.report(reason, message)

    def _removed(self) -> None:
        status = self.status
        status[self._deletion_field] = "Succeeded"
        for key in ("inProgressProperties", "externalProperties", "unusable", "missing", "origin"):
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
        for key in ("currentOperation", "operationStartTime", "updateDue"):
            self.status.pop(key, None)

    def _tell(self, reason: str, message: str) -> None:
        """During a mitigation, Ready goes on showing the failure that caused it."""
        if self.status[MITIGATING]:
            self._condition(True, reason, message)
        else:
            self.report(reason, message)

    def _condition(self, value: bool, reason: str, message: str) -> None:
        set_condition(self.status, "OrphanMitigation", value, reason, message)
