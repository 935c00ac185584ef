"""The request that provisions an instance."""

from dataclasses import replace

from tenure.catalog.osb import outcomes
from tenure.catalog.osb.outcomes import Effect
from tenure.catalog.provisioning.base import BrokeredController
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.shared import parameters
from tenure.catalog.shared.progress import PROVISION, needs_deletion
from tenure.catalog.shared.references import (
    check_offered,
)
from tenure.kube.resources import Object


async def provision(
    controller: BrokeredController,
    brokered: BrokeredObject,
    service: Object,
    plan: Object,
    given: parameters.Parameters,
    wanted: Object,
) -> float:
    repeated = needs_deletion(brokered.status)
    if repeated and _request_in(brokered.status.get("inProgressProperties")) != _request_in(wanted):
        # An earlier request may have applied, and only an identical request may follow it. This
        # request differs, so first delete whatever the earlier request made.
        brokered.progress.mitigate()
        await brokered.save(intent=True)
        return 0
    if not repeated:
        check_offered(service, plan)
        given.check(plan["spec"].get("instanceCreateParameterSchema"))
    placement = wanted["placement"]
    await brokered.endpoint(placement, creating=True)
    context = await brokered.context() | {"instance_name": brokered.obj["metadata"]["name"]}
    body = {
        "service_id": placement["serviceID"],
        "plan_id": placement["planID"],
        "organization_guid": context["clusterid"],
        "space_guid": await brokered.namespace_uid(brokered.namespace),
        "context": context,
    } | ({"parameters": given.values} if given.values else {})
    await brokered.begin(PROVISION, placement, wanted)
    reply, endpoint = await controller.send(brokered, "PUT", body)
    outcome = outcomes.of_creation(reply)
    if repeated and reply.status == 409 and placement["instanceID"] == brokered.uid:
        # Nobody else can have this id, so the conflict is with our own earlier request.
        outcome = replace(outcome, effect=Effect.BROKEN, final=False)
    return await controller.conclude(brokered, outcome, endpoint, repeated=repeated)


def _request_in(properties: Object | None) -> tuple[object, object]:
    properties = properties or {}
    return properties.get("placement", {}).get("planID"), properties.get("parameterChecksum")
