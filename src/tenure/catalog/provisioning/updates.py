"""The request that changes an instance's plan or parameters."""

from tenure.catalog.api.kinds import family_of
from tenure.catalog.osb import outcomes
from tenure.catalog.provisioning.base import BrokeredController
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.shared import parameters
from tenure.catalog.shared.problems import Blocked
from tenure.catalog.shared.progress import UPDATE
from tenure.catalog.shared.references import (
    check_offered,
)
from tenure.kube.resources import Object


async def update(
    controller: BrokeredController,
    brokered: BrokeredObject,
    service: Object,
    plan: Object,
    given: parameters.Parameters,
    wanted: Object,
) -> float:
    status, old, family = brokered.status, brokered.placement, family_of(brokered.obj)
    # After an unanswered update, the broker may have either the old or the new properties.
    possible = [status.get("externalProperties") or {}]
    possible += [status["inProgressProperties"]] if "inProgressProperties" in status else []

    def differs(key: str) -> bool:
        return any(p.get(key) != wanted.get(key) or key in p.get("sent", ()) for p in possible)

    new_plan, new_values = differs(family.field("PlanExternalID")), differs("parameterChecksum")
    if not (new_plan or new_values or differs("updateRequests")):
        brokered.progress.unchanged(brokered.generation)
        await brokered.save()
        return 0
    body = {"service_id": old["serviceID"]}
    if plan["spec"]["externalID"] != old["planID"]:
        check_offered(service, plan)
        current = controller.catalog.plans[family].get(old["planName"], family.home(brokered.obj))
        allowed = (current["spec"] if current else {}).get("planUpdatable")
        if not (service["spec"].get("planUpdatable") if allowed is None else allowed):
            raise Blocked(
                UPDATE.failed, "the broker allows no change from its plan; change it back"
            )
    if new_plan:
        body["plan_id"] = plan["spec"]["externalID"]
    if new_values:
        given.check(plan["spec"].get("instanceUpdateParameterSchema"))
        body["parameters"] = given.values
    body["previous_values"] = {"service_id": old["serviceID"], "plan_id": old["planID"]}
    body["context"] = await brokered.context() | {"instance_name": brokered.obj["metadata"]["name"]}
    await brokered.endpoint(old)
    # Whatever is sent stays in doubt until an update succeeds, even if the spec goes back.
    wanted["sent"] = list(filter(differs, (family.field("PlanExternalID"), "parameterChecksum")))
    # The placement keeps the old plan, which polls must name, until the update has succeeded.
    await brokered.begin(UPDATE, old, wanted)
    reply, endpoint = await controller.send(brokered, "PATCH", body)
    outcome = outcomes.of_update(reply)
    return await controller.conclude(brokered, outcome, endpoint, repeated=len(possible) > 1)
