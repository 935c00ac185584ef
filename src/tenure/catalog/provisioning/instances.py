"""The controller of ServiceInstances."""

from tenure import Manager, key_of
from tenure.catalog.api.kinds import FINALIZER, family_of, hashed_labels
from tenure.catalog.osb.client import Endpoint
from tenure.catalog.osb.outcomes import Outcome
from tenure.catalog.provisioning.base import WORKERS, BrokeredController
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.provisioning.deprovision import require_no_bindings
from tenure.catalog.provisioning.provision import provision
from tenure.catalog.provisioning.updates import update
from tenure.catalog.shared import parameters
from tenure.catalog.shared.catalog import Catalog, placement_of
from tenure.catalog.shared.progress import needs_deletion
from tenure.catalog.shared.references import (
    find_class,
    find_plan,
    form_of,
    place,
    plan_name,
)
from tenure.kube.objects import join_key
from tenure.kube.resources import Object


def install(manager: Manager, catalog: Catalog) -> None:
    offers = [*catalog.brokers.values(), *catalog.classes.values(), *catalog.plans.values()]
    instances = Instances(catalog)
    manager.controller(
        catalog.instances,
        watches={
            **dict.fromkeys(offers, lambda _: catalog.instances.keys("unsettled")),
            catalog.namespaces: lambda ns: catalog.instances.keys("namespace", key_of(ns)),
            catalog.bindings: lambda b: [
                join_key(b["metadata"]["namespace"], b["spec"]["instanceRef"]["name"])
            ],
        },
        finalizer=(FINALIZER, instances.finalize),
        workers=WORKERS,
    )(instances.reconcile)


class Instances(BrokeredController):
    """The controller of ServiceInstances."""

    def placement_for(self, obj: Object) -> Object:
        if (placement := placement_of(obj)) and needs_deletion(obj["status"]):
            return placement
        service = find_class(self.catalog, obj)
        plan = find_plan(self.catalog, obj, service)
        return place(
            family_of(obj), obj["spec"].get("externalID") or obj["metadata"]["uid"], service, plan
        )

    async def advance(self, brokered: BrokeredObject) -> float:
        family, form, status = family_of(brokered.obj), form_of(brokered.obj), brokered.status
        for what, resource in (("Class", family.classes), ("Plan", family.plans)):
            name = brokered.spec.get(family.field(what + form), "")
            status[f"userSpecified{what}Name"] = (
                f"{resource.kind}/{name}" if what == "Class" else name
            )
        service = find_class(self.catalog, brokered.obj)
        plan = find_plan(self.catalog, brokered.obj, service)
        status["userSpecifiedPlanName"] = plan_name(plan, form)
        references = {
            family.field(f"{w}Ref"): e["metadata"]["name"]
            for w, e in (("Class", service), ("Plan", plan))
        }
        await brokered.complete_spec(
            {
                # The uid is unique, and the same for every leader.
                "externalID": brokered.spec.get("externalID") or brokered.uid,
                family.field(f"Plan{form}"): plan_name(plan, form),
                **{field: {"name": name} for field, name in references.items()},
            },
            hashed_labels({f"spec.{field}.name": name for field, name in references.items()}),
        )
        provisioned = status.get("provisionStatus") == "Provisioned"
        if not provisioned and not needs_deletion(status):
            layers = (entry["spec"].get("defaultProvisionParameters") for entry in (service, plan))
            status["defaultProvisionParameters"] = parameters.merged(*layers)
        given = await parameters.gather(
            brokered.ctx.kube, brokered.obj, status.get("defaultProvisionParameters")
        )
        brokered.remember("parameters", given.secrets)
        placement = place(family, brokered.spec["externalID"], service, plan)
        wanted = given.properties() | {
            family.field("PlanExternalName"): plan["spec"]["externalName"],
            family.field("PlanExternalID"): plan["spec"]["externalID"],
            "placement": placement,
            **{
                key: brokered.spec[key]
                for key in ("userInfo", "updateRequests")
                if brokered.spec.get(key)
            },
        }
        change = update if provisioned else provision
        return await change(self, brokered, service, plan, given, wanted)

    async def completing(
        self, brokered: BrokeredObject, outcome: Outcome, endpoint: Endpoint
    ) -> Outcome:
        properties = brokered.status.get("inProgressProperties") or {}
        properties.pop("sent", None)
        brokered.status["placement"] = properties.pop("placement", brokered.placement)
        return outcome

    async def prepare_removal(self, brokered: BrokeredObject) -> None:
        if brokered.deleting:
            await require_no_bindings(brokered)
