"""The request that changes an instance's plan, parameters or version, and when one is due."""

from dataclasses import replace
from math import inf

from tenure import Object
from tenure.catalog.api.kinds import family_of
from tenure.catalog.osb import outcomes
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.provisioning.operations import Operations
from tenure.catalog.rules import changes, moves, verdicts
from tenure.catalog.rules.changes import CHECKSUM, VERSION
from tenure.catalog.rules.parameters import REQUESTED, Parameters, checksum, digests, sealed
from tenure.catalog.rules.problems import Blocked
from tenure.catalog.rules.progress import UPDATE
from tenure.catalog.shared import references
from tenure.catalog.shared.parameters import check_schema

# The manager caches no Secret's data, so it reads a watched one this often.
SECRET_POLL = 30.0


async def update(
    operations: Operations,
    brokered: BrokeredObject,
    service: Object,
    plan: Object,
    given: Parameters,
    wanted: Object,
) -> float:
    status, old = brokered.status, brokered.placement
    plan_key, offered = (
        family_of(brokered.obj).field("PlanExternalID"),
        changes.offered_version(plan),
    )
    if not brokered.offered("broker").get("sendAllParameters"):
        wanted = changes.with_leftovers(status, wanted)
    if version := changes.wanted_version(brokered.spec, status, plan):
        wanted[VERSION] = version
    changed = changes.changed_properties(status, wanted, [plan_key, CHECKSUM, VERSION])
    sent = _to_send(brokered, plan, given, any_change=CHECKSUM in changed)
    # A broker can be asked only for the version that it offers.
    upgrading = offered and version == offered and {plan_key, VERSION} & set(changed)
    requested = changes.changed_properties(status, wanted, ["updateRequests"])
    if requested and not (sent or upgrading or service["spec"].get("allowContextUpdates")):
        # OSB allows a request with only a context by consent, so this one names the present plan.
        changed = list(dict.fromkeys([*changed, plan_key]))
    if not (plan_key in changed or sent or upgrading or requested):
        brokered.progress.unchanged(brokered.generation, wanted)
        await brokered.save()
        return 0
    body = {"service_id": old["serviceID"]}
    if plan["spec"]["externalID"] != old["planID"]:
        _check_plan_change(brokered, service, plan)
    if plan_key in changed:
        body["plan_id"] = plan["spec"]["externalID"]
    if sent:
        check_schema(sent, plan["spec"].get("instanceUpdateParameterSchema"))
        body["parameters"] = sent.values
    body["previous_values"] = {"service_id": old["serviceID"], "plan_id": old["planID"]}
    if upgrading:
        body["maintenance_info"] = {"version": version}
        if held := status.get("externalProperties", {}).get(VERSION):
            body["previous_values"]["maintenance_info"] = {"version": held}
    here = await brokered.here()
    body["context"] = here.context | {"instance_name": here.name}
    await brokered.endpoint(old)
    repeated = "inProgressProperties" in status
    wanted |= {"sent": changed, "sentParameters": sorted(sent.values if sent else ())}
    status["updateCause"] = _sealed_cause(brokered, given)
    # The placement keeps the old plan, which polls must name, until the update has succeeded.
    await brokered.begin(UPDATE, old, wanted)
    reply, endpoint = await operations.send(brokered, "PATCH", body)
    outcome = outcomes.of_update(reply)
    if reply.status in (400, 404, 410) and (doubt := moves.doubt(brokered.placement, endpoint.url)):
        outcome = replace(outcome, message=f"{outcome.message}; {doubt}", final=False)
    elif verdicts.is_absent(reply):
        status["missing"] = True
    return await operations.conclude(brokered, outcome, endpoint, repeated=repeated)


def _to_send(
    brokered: BrokeredObject, plan: Object, given: Parameters, *, any_change: bool
) -> Parameters | None:
    if brokered.offered("broker").get("sendAllParameters"):
        return given if any_change else None
    if not (keys := changes.changed_parameters(brokered.status, given)):
        return None
    required = (plan["spec"].get("instanceUpdateParameterSchema") or {}).get("required")
    return given.only([*keys, *map(str, required)] if isinstance(required, list) else keys)


def _check_plan_change(brokered: BrokeredObject, service: Object, plan: Object) -> None:
    references.check_offered(service, plan)
    allowed = brokered.offered("plan").get("planUpdatable")
    if not (service["spec"].get("planUpdatable") if allowed is None else allowed):
        raise Blocked(UPDATE.failed, "the broker allows no change from its plan; change it back")


async def look_for_cause(brokered: BrokeredObject) -> float:
    """Mark an update as due if one is, with the spec unchanged. Return when to look again."""
    status, given, wait = brokered.status, None, inf
    held = status.get("externalProperties") or {}
    offered = changes.offered_version(_placed_plan(brokered))
    status.pop("availableMaintenance", None)
    if offered and offered != held.get(VERSION):
        status["availableMaintenance"] = offered
    if brokered.spec.get("watchParametersFrom"):
        wait = min(SECRET_POLL, brokered.catalog.options.check_interval)
        try:
            given = await brokered.parameters()
        except Blocked:
            # The Secret may be in the middle of being replaced, and the instance is still usable.
            return wait
    if "updateCause" in status:
        if given:
            # Tenure 0.1.0 stored it plain, also for a refused update that had the first secret.
            status["updateCause"] = sealed(given.key, status["updateCause"])
        due = _sealed_cause(brokered, given) != status["updateCause"]
    else:
        wanted = _wanted_at_rest(brokered, given)
        # Tenure 0.1.0 did not record what the spec had asked for.
        done = {key: wanted[key] for key in ("requestedPlan", REQUESTED)} | held
        due = _cause(brokered, wanted) != _cause(brokered, done)
    if not due:
        return wait
    status["updateDue"] = True
    return 0


def _placed_plan(brokered: BrokeredObject) -> Object:
    return {"spec": brokered.offered("plan") | {"externalID": brokered.placement["planID"]}}


def _wanted_at_rest(brokered: BrokeredObject, given: Parameters | None) -> Object:
    return (given.properties() if given else {}) | {
        "requestedPlan": references.requested_plan(brokered.obj),
        REQUESTED: digests(brokered.spec),
        VERSION: changes.wanted_version(brokered.spec, brokered.status, _placed_plan(brokered)),
    }


def _sealed_cause(brokered: BrokeredObject, given: Parameters | None) -> str:
    """Return what the status keeps of an update's cause, so that a refused one is not repeated."""
    if not (given and brokered.spec.get("watchParametersFrom")):
        return _cause(brokered, _wanted_at_rest(brokered, None))
    return sealed(given.key, _cause(brokered, _wanted_at_rest(brokered, replace(given, key=b""))))


def _cause(brokered: BrokeredObject, properties: Object) -> str:
    watched = [CHECKSUM] if brokered.spec.get("watchParametersFrom") else []
    return checksum(
        [properties.get(key) for key in ("requestedPlan", REQUESTED, VERSION, *watched)]
    )[:16]
