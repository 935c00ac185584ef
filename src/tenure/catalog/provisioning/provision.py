"""The request that provisions an instance, or takes over one that the broker has."""

from tenure import Object
from tenure.catalog.api.kinds import family_of
from tenure.catalog.osb.outcomes import Outcome
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.provisioning.operations import Operations
from tenure.catalog.rules import changes, parameters
from tenure.catalog.rules.origins import CLAIMED, Origin, record_of
from tenure.catalog.rules.progress import needs_deletion
from tenure.catalog.shared import references
from tenure.catalog.shared.parameters import check_schema


async def provision(
    operations: Operations,
    brokered: BrokeredObject,
    service: Object,
    plan: Object,
    given: parameters.Parameters,
    wanted: Object,
) -> float:
    claimed, placement = brokered.origin in CLAIMED, wanted["placement"]
    if not (claimed or needs_deletion(brokered.status)):
        references.check_offered(service, plan)
        check_schema(given, plan["spec"].get("instanceCreateParameterSchema"))
    home = await brokered.home()
    body = {
        "service_id": placement["serviceID"],
        "plan_id": placement["planID"],
        "organization_guid": home.cluster,
        "space_guid": home.namespace_uid,
        "context": home.context | {"instance_name": home.name},
    } | ({"parameters": given.values} if given.values else {})
    if not claimed and (version := changes.offered_version(plan)):
        wanted[changes.VERSION], body["maintenance_info"] = version, {"version": version}
    if brokered.origin is Origin.RESTORED:
        # The spec may name a plan that the broker had not been asked for yet.
        placement = brokered.placement or placement
    retrievable = bool(service["spec"].get("instanceRetrievable"))
    return await operations.create(brokered, placement, wanted, body, retrievable=retrievable)


def adopt_parameters(brokered: BrokeredObject) -> None:
    """Leave as still to be sent what was edited before the backup, but not yet accepted."""
    properties, record = brokered.status["inProgressProperties"], record_of(brokered.obj)
    if not record or brokered.origin is not Origin.RESTORED:
        return
    asked = properties[parameters.REQUESTED]
    if pending := {key for key in asked if asked[key] != record.parameters.get(key)}:
        accepted = {k: v for k, v in properties["parameters"].items() if k not in pending}
        properties |= {"parameters": accepted, parameters.REQUESTED: record.parameters}
        del properties[changes.CHECKSUM]


def adopt_plan(brokered: BrokeredObject, outcome: Outcome) -> str:
    """Record the plan and the version that an adopted instance has. Say if the plan is another."""
    properties, placement = brokered.status["inProgressProperties"], brokered.placement
    family, asked = family_of(brokered.obj), properties["placement"]["planID"]
    if version := changes.version_in(outcome.body):
        properties[changes.VERSION] = version
    actual = outcome.body.get("plan_id")
    if not (actual and isinstance(actual, str)):
        actual = asked if outcome.reply.status == 200 and not outcome.body else placement["planID"]
    if actual == asked:
        return ""
    plan = references.plan_with_id(brokered.catalog, brokered.obj, placement, actual)
    properties |= {
        family.field("PlanExternalName"): plan["spec"]["externalName"],
        family.field("PlanExternalID"): actual,
        "placement": references.with_plan(placement, references.plan_keys(plan)),
        # If the spec names another plan than this, the user has changed it, and an update follows.
        "requestedPlan": references.accepted_plan(brokered.current) or properties["requestedPlan"],
    }
    return f"its plan there is {plan['spec']['externalName']}"
