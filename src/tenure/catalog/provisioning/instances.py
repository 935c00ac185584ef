"""Provisioning, updating and deprovisioning instances."""

from dataclasses import replace

from tenure import key_of
from tenure.catalog.api.kinds import BINDINGS, family_of, hashed_labels, name_of
from tenure.catalog.osb import outcomes
from tenure.catalog.osb.client import Endpoint
from tenure.catalog.osb.outcomes import Effect, Outcome
from tenure.catalog.provisioning.base import BrokeredController
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.shared import parameters
from tenure.catalog.shared.catalog import placement_of
from tenure.catalog.shared.problems import Blocked
from tenure.catalog.shared.progress import PROVISION, UPDATE, needs_deletion
from tenure.catalog.shared.references import (
    find_class,
    find_plan,
    form_of,
    is_removed,
    place,
    plan_name,
)
from tenure.kube.resources import Object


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
        change = self._update if provisioned else self._provision
        return await change(brokered, service, plan, given, wanted)

    async def _provision(
        self,
        brokered: BrokeredObject,
        service: Object,
        plan: Object,
        given: parameters.Parameters,
        wanted: Object,
    ) -> float:
        repeated = needs_deletion(brokered.status)
        if repeated and _request_in(brokered.status.get("inProgressProperties")) != _request_in(
            wanted
        ):
            # An earlier request may have applied, and only an identical request may follow it. This
            # request differs, so first delete whatever the earlier request made.
            brokered.progress.mitigate()
            await brokered.save(intent=True)
            return 0
        if not repeated:
            _check_offered(service, plan)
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
        reply, endpoint = await self.send(brokered, "PUT", body)
        outcome = outcomes.of_creation(reply)
        if repeated and reply.status == 409 and placement["instanceID"] == brokered.uid:
            # Nobody else can have this id, so the conflict is with our own earlier request.
            outcome = replace(outcome, effect=Effect.BROKEN, final=False)
        return await self.conclude(brokered, outcome, endpoint, repeated=repeated)

    async def _update(
        self,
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
            _check_offered(service, plan)
            current = self.catalog.plans[family].get(old["planName"], family.home(brokered.obj))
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
        body["context"] = await brokered.context() | {
            "instance_name": brokered.obj["metadata"]["name"]
        }
        await brokered.endpoint(old)
        # Whatever is sent stays in doubt until an update succeeds, even if the spec goes back.
        wanted["sent"] = list(
            filter(differs, (family.field("PlanExternalID"), "parameterChecksum"))
        )
        # The placement keeps the old plan, which polls must name, until the update has succeeded.
        await brokered.begin(UPDATE, old, wanted)
        reply, endpoint = await self.send(brokered, "PATCH", body)
        outcome = outcomes.of_update(reply)
        return await self.conclude(brokered, outcome, endpoint, repeated=len(possible) > 1)

    async def completing(
        self, brokered: BrokeredObject, outcome: Outcome, endpoint: Endpoint
    ) -> Outcome:
        properties = brokered.status.get("inProgressProperties") or {}
        properties.pop("sent", None)
        brokered.status["placement"] = properties.pop("placement", brokered.placement)
        return outcome

    async def prepare_removal(self, brokered: BrokeredObject) -> None:
        if not brokered.deleting:
            return
        bindings = self.catalog.bindings.list("instance", key_of(brokered.obj))
        if not self._bound(bindings) and brokered.status.get("currentOperation") != "Deprovision":
            # A new leader's cache may not show its predecessor's last binding yet.
            labels = hashed_labels({"spec.instanceRef.name": brokered.obj["metadata"]["name"]})
            selector = ",".join(map("=".join, labels.items()))
            bindings = await brokered.ctx.kube.list(
                name_of(BINDINGS), brokered.namespace, labels=selector
            )
        if bound := self._bound(bindings):
            message = f"its bindings must be deleted first: {', '.join(bound[:5])}"
            raise Blocked("DeprovisionBlockedByExistingCredentials", message)

    def _bound(self, bindings: list[Object]) -> list[str]:
        return [
            binding["metadata"]["name"]
            for binding in bindings
            if needs_deletion(
                self.catalog.memory.unwritten.get(binding["metadata"]["uid"])
                or binding.get("status")
                or {}
            )
        ]


def _request_in(properties: Object | None) -> tuple[object, object]:
    properties = properties or {}
    return properties.get("placement", {}).get("planID"), properties.get("parameterChecksum")


def _check_offered(service: Object, plan: Object) -> None:
    for entry, reason in (
        (service, "ReferencesDeletedServiceClass"),
        (plan, "ReferencesDeletedServicePlan"),
    ):
        if is_removed(entry):
            name = entry["spec"]["externalName"]
            raise Blocked(reason, f"the broker no longer offers {name}; choose another")
