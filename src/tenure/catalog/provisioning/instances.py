"""Provisioning, updating and deprovisioning instances."""

from dataclasses import replace

from tenure.catalog.api.kinds import BINDINGS, hashed_labels, name_of, scope_of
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
from tenure.kube.objects import key_of
from tenure.kube.resources import Object


class Instances(BrokeredController):
    def placement_for(self, obj: Object) -> Object:
        if (placement := placement_of(obj)) and needs_deletion(obj["status"]):
            return placement
        service = find_class(self.catalog, obj)
        plan = find_plan(self.catalog, obj, service)
        return place(
            scope_of(obj), obj["spec"].get("externalID") or obj["metadata"]["uid"], service, plan
        )

    async def advance(self, subject: BrokeredObject) -> float:
        scope, form, status = scope_of(subject.obj), form_of(subject.obj), subject.status
        for what, resource in (("Class", scope.classes), ("Plan", scope.plans)):
            name = subject.spec.get(scope.field(what + form), "")
            status[f"userSpecified{what}Name"] = (
                f"{resource.kind}/{name}" if what == "Class" else name
            )
        service = find_class(self.catalog, subject.obj)
        plan = find_plan(self.catalog, subject.obj, service)
        status["userSpecifiedPlanName"] = plan_name(plan, form)
        references = {
            scope.field(f"{w}Ref"): e["metadata"]["name"]
            for w, e in (("Class", service), ("Plan", plan))
        }
        await subject.complete_spec(
            {
                # The uid is unique, and the same for every leader.
                "externalID": subject.spec.get("externalID") or subject.uid,
                scope.field(f"Plan{form}"): plan_name(plan, form),
                **{field: {"name": name} for field, name in references.items()},
            },
            hashed_labels({f"spec.{field}.name": name for field, name in references.items()}),
        )
        provisioned = status.get("provisionStatus") == "Provisioned"
        if not provisioned and not needs_deletion(status):
            layers = (entry["spec"].get("defaultProvisionParameters") for entry in (service, plan))
            status["defaultProvisionParameters"] = parameters.merged(*layers)
        given = await parameters.gather(
            subject.ctx.kube, subject.obj, status.get("defaultProvisionParameters")
        )
        subject.remember("parameters", given.secrets)
        placement = place(scope, subject.spec["externalID"], service, plan)
        wanted = given.properties() | {
            scope.field("PlanExternalName"): plan["spec"]["externalName"],
            scope.field("PlanExternalID"): plan["spec"]["externalID"],
            "placement": placement,
            **{
                key: subject.spec[key]
                for key in ("userInfo", "updateRequests")
                if subject.spec.get(key)
            },
        }
        change = self._update if provisioned else self._provision
        return await change(subject, service, plan, given, wanted)

    async def _provision(
        self,
        subject: BrokeredObject,
        service: Object,
        plan: Object,
        given: parameters.Parameters,
        wanted: Object,
    ) -> float:
        repeated = needs_deletion(subject.status)
        if repeated and _request_in(subject.status.get("inProgressProperties")) != _request_in(
            wanted
        ):
            # An earlier request may have applied, and only an identical one may be repeated.
            subject.progress.mitigate()
            await subject.save(intent=True)
            return 0
        if not repeated:
            _check_offered(service, plan)
            given.check(plan["spec"].get("instanceCreateParameterSchema"))
        placement = wanted["placement"]
        await subject.endpoint(placement, creating=True)
        context = await subject.context() | {"instance_name": subject.obj["metadata"]["name"]}
        body = {
            "service_id": placement["serviceID"],
            "plan_id": placement["planID"],
            "organization_guid": context["clusterid"],
            "space_guid": await subject.namespace_uid(subject.namespace),
            "context": context,
        } | ({"parameters": given.values} if given.values else {})
        await subject.begin(PROVISION, placement, wanted)
        reply, endpoint = await self.send(subject, "PUT", body)
        outcome = outcomes.of_creation(reply)
        if repeated and reply.status == 409 and placement["instanceID"] == subject.uid:
            # Nobody else can have this id, so the conflict is with our own earlier request.
            outcome = replace(outcome, effect=Effect.BROKEN, final=False)
        return await self.conclude(subject, outcome, endpoint, repeated=repeated)

    async def _update(
        self,
        subject: BrokeredObject,
        service: Object,
        plan: Object,
        given: parameters.Parameters,
        wanted: Object,
    ) -> float:
        status, old, scope = subject.status, subject.placement, scope_of(subject.obj)
        # The broker has the one or the other, if an earlier update went unanswered.
        possible = [status.get("externalProperties") or {}]
        possible += [status["inProgressProperties"]] if "inProgressProperties" in status else []

        def differs(key: str) -> bool:
            return any(p.get(key) != wanted.get(key) or key in p.get("sent", ()) for p in possible)

        new_plan, new_values = differs(scope.field("PlanExternalID")), differs("parameterChecksum")
        if not (new_plan or new_values or differs("updateRequests")):
            subject.progress.unchanged(subject.generation)
            await subject.save()
            return 0
        body = {"service_id": old["serviceID"]}
        if plan["spec"]["externalID"] != old["planID"]:
            _check_offered(service, plan)
            current = self.catalog.plans[scope].get(old["planName"], scope.home(subject.obj))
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
        body["context"] = await subject.context() | {
            "instance_name": subject.obj["metadata"]["name"]
        }
        await subject.endpoint(old)
        # Whatever is sent stays in doubt until an update succeeds, even if the spec goes back.
        wanted["sent"] = list(filter(differs, (scope.field("PlanExternalID"), "parameterChecksum")))
        # The placement keeps the old plan, which polls must name, until the update has succeeded.
        await subject.begin(UPDATE, old, wanted)
        reply, endpoint = await self.send(subject, "PATCH", body)
        outcome = outcomes.of_update(reply)
        return await self.conclude(subject, outcome, endpoint, repeated=len(possible) > 1)

    async def completing(
        self, subject: BrokeredObject, outcome: Outcome, endpoint: Endpoint
    ) -> Outcome:
        properties = subject.status.get("inProgressProperties") or {}
        properties.pop("sent", None)
        subject.status["placement"] = properties.pop("placement", subject.placement)
        return outcome

    async def prepare_removal(self, subject: BrokeredObject) -> None:
        if not subject.deleting:
            return
        bindings = self.catalog.bindings.list("instance", key_of(subject.obj))
        if not self._bound(bindings) and subject.status.get("currentOperation") != "Deprovision":
            # A new leader's cache may not show its predecessor's last binding yet.
            labels = hashed_labels({"spec.instanceRef.name": subject.obj["metadata"]["name"]})
            selector = ",".join(map("=".join, labels.items()))
            bindings = await subject.ctx.kube.list(
                name_of(BINDINGS), subject.namespace, labels=selector
            )
        if bound := self._bound(bindings):
            message = f"its bindings must be deleted first: {', '.join(bound[:5])}"
            raise Blocked("DeprovisionBlockedByExistingCredentials", message)

    def _bound(self, bindings: list[Object]) -> list[str]:
        return [
            binding["metadata"]["name"]
            for binding in bindings
            if needs_deletion(
                self.catalog.unwritten.get(binding["metadata"]["uid"])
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
