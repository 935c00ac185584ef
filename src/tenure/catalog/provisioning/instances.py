"""What is particular to ServiceInstances."""

from dataclasses import replace
from functools import partial
from math import inf

from tenure import Manager, Object, key_of
from tenure.catalog.api.kinds import FINALIZER, family_of, hashed_labels
from tenure.catalog.osb.client import Endpoint
from tenure.catalog.osb.outcomes import Outcome, Reply
from tenure.catalog.provisioning import checks, losses, records, updates
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.provisioning.controller import WORKERS, BrokeredController
from tenure.catalog.provisioning.deletion import require_no_bindings
from tenure.catalog.provisioning.operations import Operations
from tenure.catalog.provisioning.provision import adopt_parameters, adopt_plan, provision
from tenure.catalog.rules import parameters
from tenure.catalog.rules.origins import Origin, record_of
from tenure.catalog.rules.progress import REPLACED, needs_deletion
from tenure.catalog.rules.verdicts import ADOPTED
from tenure.catalog.shared import references
from tenure.catalog.shared.catalog import Catalog, placement_of, users_of
from tenure.objects import join_key


def install(manager: Manager, catalog: Catalog) -> None:
    offers = [*catalog.brokers.values(), *catalog.classes.values(), *catalog.plans.values()]
    controller, instances = BrokeredController(Instances(catalog)), catalog.instances

    def waiting_for(binding: Object) -> list[str]:
        key = join_key(binding["metadata"]["namespace"], binding["spec"]["instanceRef"]["name"])
        return instances.keys("deleted", key)

    manager.controller(
        instances,
        watches={
            **dict.fromkeys(
                offers, lambda offer: instances.keys("unsettled") + users_of(instances, offer)
            ),
            catalog.namespaces: lambda ns: instances.keys("namespace", key_of(ns)),
            catalog.bindings: waiting_for,
        },
        finalizer=(FINALIZER, controller.finalize),
        workers=WORKERS,
    )(controller.reconcile)


class Instances(Operations):
    """The operations on ServiceInstances."""

    def placement_for(self, obj: Object) -> Object:
        if (placement := placement_of(obj)) and needs_deletion(obj["status"]):
            return placement
        return references.first_placement(self.catalog, obj)

    def take_over(self, brokered: BrokeredObject, placement: Object) -> None:
        super().take_over(brokered, placement)
        if (record := record_of(brokered.obj)) and record.replaced:
            brokered.progress.doubt_contents(record.replaced, brokered.uid)

    async def send(
        self, brokered: BrokeredObject, method: str, body: Object | None = None
    ) -> tuple[Reply, Endpoint]:
        call = partial(super().send, brokered, method, body)
        restoring = method == "PUT" and brokered.origin is Origin.RESTORED
        if restoring and not losses.is_empty_accepted(brokered):
            return await losses.take_over(brokered, call)
        reply, endpoint = await call()
        if method == "PUT" and brokered.origin is Origin.IMPORTED and reply.status == 202:
            # With a mistyped id, the broker is now creating what the import was meant to find.
            losses.doubt_request(brokered)
        return reply, endpoint

    async def advance(self, brokered: BrokeredObject) -> float:
        family, status = family_of(brokered.obj), brokered.status
        service, plan, placement = await self._resolve(brokered)
        provisioned = status.get("provisionStatus") == "Provisioned"
        if not provisioned and not (needs_deletion(status) and "inProgressProperties" in status):
            layers = (entry["spec"].get("defaultProvisionParameters") for entry in (service, plan))
            status["defaultProvisionParameters"] = parameters.merged(*layers)
        given = await brokered.parameters()
        wanted = given.properties() | {
            family.field("PlanExternalName"): plan["spec"]["externalName"],
            family.field("PlanExternalID"): plan["spec"]["externalID"],
            "requestedPlan": references.requested_plan(brokered.obj),
            parameters.REQUESTED: parameters.digests(brokered.spec),
            "placement": placement,
            **{
                key: brokered.spec[key]
                for key in ("userInfo", "updateRequests")
                if brokered.spec.get(key)
            },
        }
        change = updates.update if provisioned else provision
        return await change(self, brokered, service, plan, given, wanted)

    async def _resolve(self, brokered: BrokeredObject) -> tuple[Object, Object, Object]:
        """Find the class, the plan and their placement, and name them in the spec."""
        obj, status = brokered.obj, brokered.status
        family, form = family_of(obj), references.form_of(obj)
        named = brokered.spec.get(family.field(f"Class{form}"), "")
        status["userSpecifiedClassName"] = f"{family.classes.kind}/{named}"
        status["userSpecifiedPlanName"] = references.requested_plan(obj)
        service, plan = references.find_offer(self.catalog, brokered.current)
        plan_name = references.requested_plan(obj) or references.plan_name(plan, form)
        status["userSpecifiedPlanName"] = plan_name
        # The uid is unique, and the same for every leader.
        identifier = brokered.spec.get("externalID") or brokered.uid
        placement = references.place(family, identifier, service, plan)
        if needs_deletion(status):
            placement = references.with_plan(brokered.placement, placement)
        else:
            placement = self.catalog.followed(obj, placement)
        names = {
            family.field(f"{what}Ref"): entry["metadata"]["name"]
            for what, entry in (("Class", service), ("Plan", plan))
        }
        await records.complete_spec(
            brokered,
            {"externalID": identifier, family.field(f"Plan{form}"): plan_name}
            | {field: {"name": name} for field, name in names.items()},
            hashed_labels({f"spec.{field}.name": name for field, name in names.items()}),
            placement,
            plan_name,
        )
        return service, plan, placement

    async def completing(
        self, brokered: BrokeredObject, outcome: Outcome, endpoint: Endpoint
    ) -> Outcome:
        brokered.note_accepted(outcome)
        if outcome.reply.status == 409:
            losses.clear_request(brokered)
        if losses.is_empty_accepted(brokered):
            brokered.status.pop(REPLACED, None)
        if outcome.reason == ADOPTED:
            adopt_parameters(brokered)
            outcome = replace(outcome, message=adopt_plan(brokered, outcome))
        asked = (brokered.status.get("inProgressProperties") or {}).get("placement")
        if asked:
            brokered.status["placement"] = references.with_plan(brokered.placement, asked)
        checks.postpone(brokered)
        return outcome

    async def tend(self, brokered: BrokeredObject) -> float:
        if brokered.status.get("provisionStatus") != "Provisioned" or not brokered.is_owed:
            return inf
        wait = await checks.check(brokered)
        if losses.is_empty_accepted(brokered):
            brokered.status.pop(REPLACED, None)
        brokered.progress.reassess()
        if brokered.is_inherited:
            # An update that nobody has asked for here waits, and the instance stays Ready.
            return wait
        return min(wait, await updates.look_for_cause(brokered))

    async def prepare_removal(self, brokered: BrokeredObject) -> float:
        if brokered.deleting:
            await require_no_bindings(brokered)
        return 0

    async def prepare_release(self, brokered: BrokeredObject) -> None:
        await require_no_bindings(brokered)
