"""Binding and unbinding, and the Secret that holds the credentials."""

from dataclasses import replace

from tenure import ApiError, Cache, Context, Manager, TenureError, key_of
from tenure.catalog.api.kinds import BINDING_SECRET, FINALIZER, INSTANCES, hashed_labels, name_of
from tenure.catalog.osb import outcomes
from tenure.catalog.osb.client import Endpoint
from tenure.catalog.osb.outcomes import Effect, Outcome
from tenure.catalog.provisioning import transforms
from tenure.catalog.provisioning.base import WORKERS, BrokeredController
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.shared import parameters
from tenure.catalog.shared.catalog import Catalog, family_in, placement_of
from tenure.catalog.shared.problems import Blocked, leaves
from tenure.catalog.shared.progress import BIND, needs_deletion
from tenure.kube.objects import is_owned_by
from tenure.kube.resources import Object

INJECTING = transforms.REASON


def install(manager: Manager, catalog: Catalog) -> None:
    secrets = manager.cache("secrets", labels=BINDING_SECRET, metadata_only=True)
    bindings = Bindings(catalog, secrets)
    manager.controller(
        catalog.bindings,
        owns=[secrets],
        watches={
            catalog.namespaces: lambda ns: catalog.bindings.keys("namespace", key_of(ns)),
            catalog.instances: lambda instance: catalog.bindings.keys("instance", key_of(instance)),
        },
        finalizer=(FINALIZER, bindings.finalize),
        workers=WORKERS,
    )(bindings.reconcile)


class NotStored(TenureError):
    """The cluster refused a Secret for a reason that may pass, such as a quota."""


class Bindings(BrokeredController):
    """The controller of ServiceBindings, which keeps each binding's credentials in a Secret."""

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

    async def advance(self, brokered: BrokeredObject) -> float:
        spec, name = brokered.spec, brokered.spec["instanceRef"]["name"]
        await brokered.complete_spec(
            {
                "externalID": spec.get("externalID") or brokered.uid,
                "secretName": spec.get("secretName") or brokered.obj["metadata"]["name"],
            },
            hashed_labels({"spec.instanceRef.name": name}),
        )
        if "externalProperties" in brokered.status:
            brokered.progress.unchanged(brokered.generation)
            await brokered.save()
            return 0
        repeated, placement = needs_deletion(brokered.status), self.placement_for(brokered.obj)
        given = await parameters.gather(brokered.ctx.kube, brokered.obj)
        brokered.remember("parameters", given.secrets)
        earlier = (brokered.status.get("inProgressProperties") or {}).get("parameterChecksum")
        if repeated and earlier != given.properties().get("parameterChecksum"):
            # An earlier request may have applied, and only an identical request may follow it. This
            # request differs, so first delete whatever the earlier request made.
            brokered.progress.mitigate()
            await brokered.save(intent=True)
            return 0
        if not repeated:
            service, plan = self._offer(brokered, placement)
            if not plan.get("bindable", service.get("bindable")):
                raise Blocked("ErrorNonbindableServiceClass", f"the plan of {name} cannot be bound")
            given.check(plan.get("serviceBindingCreateParameterSchema"))
        # Whatever would keep the credentials from being stored is found before they are issued.
        await self._own_secret(brokered, strict=True)
        await self._sources(brokered)
        await brokered.endpoint(placement, creating=True)
        body = {
            "service_id": placement["serviceID"],
            "plan_id": placement["planID"],
            "context": await brokered.context(),
            "bind_resource": {"app_guid": await brokered.namespace_uid(brokered.namespace)},
        } | ({"parameters": given.values} if given.values else {})
        user = {"userInfo": spec["userInfo"]} if spec.get("userInfo") else {}
        await brokered.begin(BIND, placement, given.properties() | user)
        brokered.repeated = repeated
        reply, endpoint = await self.send(brokered, "PUT", body)
        outcome = outcomes.of_creation(reply)
        if repeated and reply.status == 409 and placement["bindingID"] == brokered.uid:
            outcome = replace(outcome, effect=Effect.BROKEN, final=False)
        return await self.conclude(brokered, outcome, endpoint, repeated=repeated)

    async def confirm(self, brokered: BrokeredObject) -> None:
        """Check the instance again, since its deletion waits only for bindings already recorded."""
        name = brokered.spec["instanceRef"]["name"]
        instance = await brokered.ctx.kube.get(name_of(INSTANCES), name, brokered.namespace)
        _check_bindable_now(name, instance)

    async def completing(
        self, brokered: BrokeredObject, outcome: Outcome, endpoint: Endpoint
    ) -> Outcome:
        if brokered.deleting:
            # Nobody needs the Secret now, and a terminating namespace would refuse it.
            return outcome
        status, reply = brokered.status, outcome.reply
        polled, credentials = status["asyncOpInProgress"], outcome.body.get("credentials")
        # An earlier leader may have received the credentials, and died before storing them.
        lost = status.get("fetchingCredentials") if polled else brokered.repeated
        if lost and not credentials and await self._own_secret(brokered):
            return outcome
        retrievable = self._offer(brokered, brokered.placement)[0].get("bindingRetrievable")
        if polled or (not credentials and (reply.status == 200 or lost) and retrievable):
            if polled:
                status["fetchingCredentials"] = True
                await brokered.save()
            reply = await brokered.call(endpoint, "GET")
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
            await self._inject(brokered, credentials or {})
        except Blocked as blocked:
            return Outcome(Effect.BROKEN, reply, str(blocked), final=True, reason=INJECTING)
        except NotStored as refusal:
            effect = Effect.UNHEARD if polled else Effect.UNCERTAIN
            return Outcome(effect, reply, str(refusal), reason=INJECTING)
        return outcome

    async def prepare_removal(self, brokered: BrokeredObject) -> None:
        """Delete the Secret before unbinding, so that no Secret holds revoked credentials."""
        if secret := await self._own_secret(brokered):
            brokered.remember_credentials(secret)
            await brokered.ctx.kube.delete(secret)
        instance = self.catalog.instances.get(
            brokered.spec["instanceRef"]["name"], brokered.namespace
        )
        current = placement_of(instance or {})
        if current.get("instanceID") == brokered.placement["instanceID"]:
            brokered.status["placement"] = brokered.placement | current

    def _offer(self, brokered: BrokeredObject, placement: Object) -> tuple[Object, Object]:
        """Return the specs of the binding's class and plan, or {} for one deleted by hand."""
        family = family_in(placement)
        service = self.catalog.classes[family].get(
            placement["className"], family.home(brokered.obj)
        )
        plan = self.catalog.plans[family].get(placement["planName"], family.home(brokered.obj))
        return (service or {}).get("spec", {}), (plan or {}).get("spec", {})

    async def _own_secret(self, brokered: BrokeredObject, *, strict: bool = False) -> Object | None:
        name = brokered.spec["secretName"]
        secret = await brokered.ctx.kube.get("secrets", name, brokered.namespace)
        if secret and is_owned_by(secret, brokered.uid):
            return secret
        if secret and strict:
            raise Blocked(
                INJECTING, f"the Secret {name} is not this binding's; choose another secretName"
            )
        return None

    async def _sources(self, brokered: BrokeredObject) -> dict[str, dict[str, bytes]]:
        steps, sources = brokered.spec.get("secretTransforms") or [], {}
        transforms.check_templates(steps)
        for reference in (
            step["addKeysFrom"]["secretRef"] for step in steps if "addKeysFrom" in step
        ):
            name = reference["name"]
            if (reference.get("namespace") or brokered.namespace) != brokered.namespace:
                raise Blocked(INJECTING, "addKeysFrom reads only the binding's own namespace")
            if not (secret := await brokered.ctx.kube.get("secrets", name, brokered.namespace)):
                raise Blocked(INJECTING, f"there is no Secret {name} for addKeysFrom; create it")
            sources[name] = parameters.secret_data(secret)
        return sources

    async def _inject(self, brokered: BrokeredObject, credentials: Object) -> None:
        brokered.secrets += leaves(credentials)
        steps, kube = brokered.spec.get("secretTransforms") or [], brokered.ctx.kube
        data = transforms.secret_from(credentials, steps, await self._sources(brokered))
        metadata = {"name": brokered.spec["secretName"], "labels": {BINDING_SECRET: "true"}}
        try:
            if secret := await self._own_secret(brokered, strict=True):
                await kube.replace(secret | {"data": data})
            else:
                body = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
                await kube.create(body, owner=brokered.obj)
        except ApiError as error:
            # The API server's message could quote the credentials, so only its status is shown.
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
        async with self.turn(cached, ctx) as brokered:
            if not brokered or brokered.deleting:
                return
            try:
                if not await self._own_secret(brokered, strict=True):
                    await self._inject(brokered, await self._fetch_again(brokered))
                brokered.progress.unchanged(brokered.generation)
            except (Blocked, NotStored) as failure:
                brokered.progress.block(INJECTING, str(failure))
                ctx.requeue(self.catalog.memory.backoff.hold(brokered.obj, "restore"))
            await brokered.save()

    async def _fetch_again(self, brokered: BrokeredObject) -> Object:
        if self._offer(brokered, brokered.placement)[0].get("bindingRetrievable"):
            reply = await brokered.call(await brokered.endpoint(brokered.placement), "GET")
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
