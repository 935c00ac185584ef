"""Binding and unbinding, and the Secret that holds the credentials."""

from dataclasses import replace

from tenure.catalog.api.kinds import BINDING_SECRET, INSTANCES, hashed_labels, name_of
from tenure.catalog.osb import outcomes
from tenure.catalog.osb.client import Endpoint
from tenure.catalog.osb.outcomes import Effect, Outcome
from tenure.catalog.provisioning import transforms
from tenure.catalog.provisioning.base import BrokeredController
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.shared import parameters
from tenure.catalog.shared.catalog import Catalog, placement_of, scope_in
from tenure.catalog.shared.problems import Blocked, leaves
from tenure.catalog.shared.progress import BIND, needs_deletion
from tenure.errors import TenureError
from tenure.kube.errors import ApiError
from tenure.kube.resources import Object
from tenure.runtime.cache import Cache
from tenure.runtime.context import Context

INJECTING = transforms.REASON


class NotStored(TenureError):
    """The cluster refused a Secret for a reason that may pass, such as a quota."""


class Bindings(BrokeredController):
    def __init__(self, catalog: Catalog, secrets: Cache[Object]) -> None:
        super().__init__(catalog)
        self._secrets = secrets

    def placement_for(self, obj: Object) -> Object:
        if (placement := placement_of(obj)) and needs_deletion(obj["status"]):
            return placement
        name = obj["spec"]["instanceRef"]["name"]
        instance = self.catalog.instances.get(name, obj["metadata"]["namespace"])
        _check_bindable_now(name, instance)
        assert instance
        return placement_of(instance) | {
            "bindingID": obj["spec"].get("externalID") or obj["metadata"]["uid"]
        }

    async def reconcile(self, obj: Object, ctx: Context) -> None:
        await super().reconcile(obj, ctx)
        metadata, bound = obj["metadata"], "externalProperties" in (obj.get("status") or {})
        if bound and placement_of(obj):
            there = self._secrets.get(obj["spec"]["secretName"], metadata["namespace"])
            if not there or obj["status"].get("lastConditionState") != "Ready":
                await self._restore(obj, ctx)

    async def advance(self, subject: BrokeredObject) -> float:
        spec, name = subject.spec, subject.spec["instanceRef"]["name"]
        await subject.complete_spec(
            {
                "externalID": spec.get("externalID") or subject.uid,
                "secretName": spec.get("secretName") or subject.obj["metadata"]["name"],
            },
            hashed_labels({"spec.instanceRef.name": name}),
        )
        if "externalProperties" in subject.status:
            subject.progress.unchanged(subject.generation)
            await subject.save()
            return 0
        repeated, placement = needs_deletion(subject.status), self.placement_for(subject.obj)
        given = await parameters.gather(subject.ctx.kube, subject.obj)
        subject.remember("parameters", given.secrets)
        earlier = (subject.status.get("inProgressProperties") or {}).get("parameterChecksum")
        if repeated and earlier != given.properties().get("parameterChecksum"):
            # An earlier request may have applied, and only an identical one may be repeated.
            subject.progress.mitigate()
            await subject.save(intent=True)
            return 0
        if not repeated:
            service, plan = self._offer(subject, placement)
            if not plan.get("bindable", service.get("bindable")):
                raise Blocked("ErrorNonbindableServiceClass", f"the plan of {name} cannot be bound")
            given.check(plan.get("serviceBindingCreateParameterSchema"))
        # Whatever would keep the credentials from being stored is found before they are issued.
        await self._own_secret(subject, strict=True)
        await self._sources(subject)
        await subject.endpoint(placement, creating=True)
        body = {
            "service_id": placement["serviceID"],
            "plan_id": placement["planID"],
            "context": await subject.context(),
            "bind_resource": {"app_guid": await subject.namespace_uid(subject.namespace)},
        } | ({"parameters": given.values} if given.values else {})
        user = {"userInfo": spec["userInfo"]} if spec.get("userInfo") else {}
        await subject.begin(BIND, placement, given.properties() | user)
        subject.repeated = repeated
        reply, endpoint = await self.send(subject, "PUT", body)
        outcome = outcomes.of_creation(reply)
        if repeated and reply.status == 409 and placement["bindingID"] == subject.uid:
            outcome = replace(outcome, effect=Effect.BROKEN, final=False)
        return await self.conclude(subject, outcome, endpoint, repeated=repeated)

    async def confirm(self, subject: BrokeredObject) -> None:
        """An instance's deletion waits only for intents that were stored before it began."""
        name = subject.spec["instanceRef"]["name"]
        instance = await subject.ctx.kube.get(name_of(INSTANCES), name, subject.namespace)
        _check_bindable_now(name, instance)

    async def completing(
        self, subject: BrokeredObject, outcome: Outcome, endpoint: Endpoint
    ) -> Outcome:
        if subject.deleting:
            # Nobody needs the Secret now, and a terminating namespace would refuse it.
            return outcome
        status, reply = subject.status, outcome.reply
        polled, credentials = status["asyncOpInProgress"], outcome.body.get("credentials")
        # Whether a leader before us may have been given the credentials, and died with them.
        lost = status.get("fetchingCredentials") if polled else subject.repeated
        if lost and not credentials and await self._own_secret(subject):
            return outcome
        retrievable = self._offer(subject, subject.placement)[0].get("bindingRetrievable")
        if polled or (not credentials and (reply.status == 200 or lost) and retrievable):
            if polled:
                status["fetchingCredentials"] = True
                await subject.save()
            reply = await subject.call(endpoint, "GET")
            credentials = (reply.body or {}).get("credentials") or {}
            if reply.status != 200 or reply.body is None or not isinstance(credentials, dict):
                effect = Effect.UNHEARD if polled and reply.status != 404 else Effect.BROKEN
                hopeless = effect is Effect.BROKEN and not retrievable
                return Outcome(
                    effect, reply, outcomes.describe(reply), hopeless, "FetchingBindingFailed"
                )
        if lost and not credentials:
            return Outcome(
                Effect.BROKEN, reply, "the broker did not repeat the credentials; binding anew"
            )
        try:
            await self._inject(subject, credentials or {})
        except Blocked as blocked:
            return Outcome(Effect.BROKEN, reply, str(blocked), final=True, reason=INJECTING)
        except NotStored as refusal:
            effect = Effect.UNHEARD if polled else Effect.UNCERTAIN
            return Outcome(effect, reply, str(refusal), reason=INJECTING)
        return outcome

    async def prepare_removal(self, subject: BrokeredObject) -> None:
        """The Secret goes first, so that it never holds credentials that were revoked."""
        if secret := await self._own_secret(subject):
            subject.remember_credentials(secret)
            await subject.ctx.kube.delete(secret)
        instance = self.catalog.instances.get(
            subject.spec["instanceRef"]["name"], subject.namespace
        )
        current = placement_of(instance or {})
        if current.get("instanceID") == subject.placement["instanceID"]:
            subject.status["placement"] = subject.placement | current

    def _offer(self, subject: BrokeredObject, placement: Object) -> tuple[Object, Object]:
        """The specs of its class and its plan. Either is empty if it was deleted by hand."""
        scope = scope_in(placement)
        service = self.catalog.classes[scope].get(placement["className"], scope.home(subject.obj))
        plan = self.catalog.plans[scope].get(placement["planName"], scope.home(subject.obj))
        return (service or {}).get("spec", {}), (plan or {}).get("spec", {})

    async def _own_secret(self, subject: BrokeredObject, *, strict: bool = False) -> Object | None:
        name = subject.spec["secretName"]
        secret = await subject.ctx.kube.get("secrets", name, subject.namespace)
        owners = secret["metadata"].get("ownerReferences") or [] if secret else []
        if any(owner["uid"] == subject.uid for owner in owners):
            return secret
        if secret and strict:
            raise Blocked(
                INJECTING, f"the Secret {name} is not this binding's; choose another secretName"
            )
        return None

    async def _sources(self, subject: BrokeredObject) -> dict[str, dict[str, bytes]]:
        steps, sources = subject.spec.get("secretTransforms") or [], {}
        transforms.check_templates(steps)
        for reference in (
            step["addKeysFrom"]["secretRef"] for step in steps if "addKeysFrom" in step
        ):
            name = reference["name"]
            if (reference.get("namespace") or subject.namespace) != subject.namespace:
                raise Blocked(INJECTING, "addKeysFrom reads only the binding's own namespace")
            if not (secret := await subject.ctx.kube.get("secrets", name, subject.namespace)):
                raise Blocked(INJECTING, f"there is no Secret {name} for addKeysFrom; create it")
            sources[name] = parameters.secret_data(secret)
        return sources

    async def _inject(self, subject: BrokeredObject, credentials: Object) -> None:
        subject.secrets += leaves(credentials)
        steps, kube = subject.spec.get("secretTransforms") or [], subject.ctx.kube
        data = transforms.secret_from(credentials, steps, await self._sources(subject))
        metadata = {"name": subject.spec["secretName"], "labels": {BINDING_SECRET: "true"}}
        try:
            if secret := await self._own_secret(subject, strict=True):
                await kube.replace(secret | {"data": data})
            else:
                body = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
                await kube.create(body, owner=subject.obj)
        except ApiError as error:
            # Its message could quote the data.
            refusal = (
                f"the cluster refused the Secret {metadata['name']} ({error.status} {error.reason})"
            )
            if error.status in (400, 413, 422):
                raise Blocked(INJECTING, refusal) from None
            raise NotStored(refusal) from None

    async def _restore(self, cached: Object, ctx: Context) -> None:
        """Bring back a deleted Secret, if the broker gives the credentials again."""
        namespace = self.catalog.namespaces.get(cached["metadata"]["namespace"])
        if not namespace or "deletionTimestamp" in namespace["metadata"]:
            return
        async with self.turn(cached, ctx) as subject:
            if not subject or subject.deleting:
                return
            try:
                if not await self._own_secret(subject, strict=True):
                    await self._inject(subject, await self._fetch_again(subject))
                subject.progress.unchanged(subject.generation)
            except (Blocked, NotStored) as failure:
                subject.progress.block(INJECTING, str(failure))
                ctx.requeue(self.catalog.backoff.hold(subject.obj, "restore"))
            await subject.save()

    async def _fetch_again(self, subject: BrokeredObject) -> Object:
        if self._offer(subject, subject.placement)[0].get("bindingRetrievable"):
            reply = await subject.call(await subject.endpoint(subject.placement), "GET")
            credentials = (reply.body or {}).get("credentials")
            if reply.status == 200 and credentials and isinstance(credentials, dict):
                return credentials
        advice = "restore it, or delete and re-create the binding"
        raise Blocked(INJECTING, f"its Secret is gone, and the broker did not repeat it; {advice}")


def _check_bindable_now(name: str, instance: Object | None) -> None:
    if not instance:
        raise Blocked("ReferencesNonexistentInstance", f"there is no instance {name}; create it")
    status = instance.get("status") or {}
    for state, holds in {
        "is being deleted": "deletionTimestamp" in instance["metadata"],
        "is not provisioned yet": status.get("provisionStatus") != "Provisioned"
        or not placement_of(instance),
        "is being updated": status.get("asyncOpInProgress"),
        "is unusable, its broker says": status.get("unusable"),
    }.items():
        if holds:
            raise Blocked("ErrorInstanceNotReady", f"the instance {name} {state}")
