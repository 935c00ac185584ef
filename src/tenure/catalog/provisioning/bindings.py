"""What is particular to ServiceBindings."""

import time
from math import inf

from tenure import Cache, Manager, Object, key_of
from tenure.catalog.api.kinds import BINDING_SECRET, FINALIZER, INSTANCES, hashed_labels, name_of
from tenure.catalog.osb import outcomes
from tenure.catalog.osb.client import Endpoint
from tenure.catalog.osb.outcomes import Effect, Outcome
from tenure.catalog.provisioning import records
from tenure.catalog.provisioning.brokered_object import BrokeredObject
from tenure.catalog.provisioning.controller import WORKERS, BrokeredController
from tenure.catalog.provisioning.credentials import BindingSecret, NotStored, credentials_in
from tenure.catalog.provisioning.operations import Operations
from tenure.catalog.provisioning.rotation import Rotation
from tenure.catalog.rules import rotations
from tenure.catalog.rules.origins import CLAIMED, Origin, origin_of, record_of
from tenure.catalog.rules.problems import Blocked
from tenure.catalog.rules.progress import INJECTING, REPLACED, needs_deletion
from tenure.catalog.rules.verdicts import ADOPTED
from tenure.catalog.shared.catalog import Catalog, placement_of, users_of
from tenure.catalog.shared.parameters import check_schema
from tenure.objects import is_owned_by

NOT_READY = "ErrorInstanceNotReady"


def install(manager: Manager, catalog: Catalog) -> None:
    secrets = manager.cache("secrets", labels=BINDING_SECRET, metadata_only=True)
    controller, bindings = BrokeredController(Bindings(catalog, secrets)), catalog.bindings
    offers = [*catalog.brokers.values(), *catalog.classes.values()]
    manager.controller(
        bindings,
        watches={
            **dict.fromkeys(offers, lambda offer: users_of(bindings, offer)),
            # A restored Secret has no owner, so it is found by its name.
            secrets: lambda secret: bindings.keys("secret", key_of(secret)),
            catalog.namespaces: lambda ns: bindings.keys("namespace", key_of(ns)),
            catalog.instances: lambda instance: bindings.keys("instance", key_of(instance)),
        },
        finalizer=(FINALIZER, controller.finalize),
        workers=WORKERS,
    )(controller.reconcile)


class Bindings(Operations):
    """The operations on ServiceBindings, which keep each binding's credentials in a Secret."""

    def __init__(self, catalog: Catalog, secrets: Cache[Object]) -> None:
        super().__init__(catalog)
        self._secrets = secrets

    def _instance(self, obj: Object) -> Object | None:
        name = obj["spec"]["instanceRef"]["name"]
        return self.catalog.instances.get(name, obj["metadata"]["namespace"])

    def placement_for(self, obj: Object) -> Object:
        owed = needs_deletion(obj.get("status") or {})
        if owed and (placement := placement_of(obj)):
            return placement
        origin, record = origin_of(obj), record_of(obj)
        if origin in CLAIMED and record and record.held and "bindingID" in record.placement:
            return dict(record.placement)
        instance = self._instance(obj)
        if not ((owed or origin in CLAIMED) and placement_of(instance or {})):
            _check_bindable_now(obj, instance)
        identifier = obj["spec"].get("externalID") or obj["metadata"]["uid"]
        return placement_of(instance or {}) | {"bindingID": identifier}

    def take_over(self, brokered: BrokeredObject, placement: Object) -> None:
        super().take_over(brokered, placement)
        if (record := record_of(brokered.obj)) and record.others:
            brokered.status["retired"] = [{"id": each} for each in record.others]

    def _follow_instance(self, brokered: BrokeredObject) -> bool:
        """Take the instance's current plan and URL, unless it is another instance of that name."""
        current = placement_of(self._instance(brokered.obj) or {})
        same: bool = current.get("instanceID") == brokered.placement["instanceID"]
        if same:
            # The binding may have followed the broker to its new URL before the instance did.
            url = brokered.offered("broker").get("url", "").rstrip("/")
            kept = {"brokerURL": url} if brokered.placement.get("brokerURL") == url else {}
            placement = brokered.placement | current | kept
            brokered.status["placement"] = self.catalog.followed(brokered.obj, placement)
        return same

    async def advance(self, brokered: BrokeredObject) -> float:
        status, spec, secret = brokered.status, brokered.spec, BindingSecret(brokered)
        if "externalProperties" in status:
            brokered.progress.unchanged(brokered.generation)
            await brokered.save()
            return 0
        name, claimed = spec["instanceRef"]["name"], brokered.origin in CLAIMED
        if claimed and needs_deletion(status):
            _check_bindable_now(brokered.obj, self._instance(brokered.obj))
            if not self._follow_instance(brokered):
                message = f"it was made for an earlier instance {name}; delete and re-create it"
                raise Blocked(NOT_READY, message)
            if "retired" in status and (held := await secret.id_held()):
                record = record_of(brokered.obj)
                rotations.resume(
                    brokered.obj, status, held, record.kept if record else [], time.time()
                )
        placement = self.placement_for(brokered.current)
        await records.complete_spec(
            brokered,
            {"externalID": spec.get("externalID") or brokered.uid, "secretName": secret.name},
            hashed_labels({"spec.instanceRef.name": name}),
            placement,
        )
        given = await brokered.parameters()
        service, plan = (
            self.catalog.offered(brokered.obj, placement, w) for w in ("class", "plan")
        )
        if not (claimed or needs_deletion(status)):
            if not plan.get("bindable", service.get("bindable")):
                raise Blocked("ErrorNonbindableServiceClass", f"the plan of {name} cannot be bound")
            check_schema(given, plan.get("serviceBindingCreateParameterSchema"))
        if not brokered.deleting:
            # Whatever would keep the credentials from being stored is found before they are issued.
            await secret.find(strict=True)
            await secret.sources()
        body = (await brokered.home()).bind_request(placement, given.values)
        user = {"userInfo": spec["userInfo"]} if spec.get("userInfo") else {}
        retrievable = bool(service.get("bindingRetrievable"))
        return await self.create(
            brokered, placement, given.properties() | user, body, retrievable=retrievable
        )

    async def confirm(self, brokered: BrokeredObject) -> None:
        """Check the instance again, since its deletion waits only for bindings already recorded."""
        if not brokered.deleting:
            name = brokered.spec["instanceRef"]["name"]
            instance = await brokered.ctx.kube.get(name_of(INSTANCES), name, brokered.namespace)
            _check_bindable_now(brokered.obj, instance)

    async def completing(
        self, brokered: BrokeredObject, outcome: Outcome, endpoint: Endpoint
    ) -> Outcome:
        brokered.note_accepted(outcome)
        if brokered.deleting:
            # Nobody needs the Secret now, and a terminating namespace would refuse it.
            return outcome
        if requests := brokered.spec.get("rotationRequests"):
            brokered.status["rotationRequests"] = requests
        await _own_if_made_anew(brokered, outcome)
        try:
            return await self._store_credentials(brokered, outcome, endpoint)
        except Blocked as blocked:
            return Outcome(Effect.BROKEN, outcome.reply, str(blocked), True, INJECTING)
        except NotStored as refusal:
            effect = Effect.UNHEARD if brokered.status["asyncOpInProgress"] else Effect.UNCERTAIN
            return Outcome(effect, outcome.reply, str(refusal), reason=INJECTING)

    async def _store_credentials(
        self, brokered: BrokeredObject, outcome: Outcome, endpoint: Endpoint
    ) -> Outcome:
        status, reply, secret = brokered.status, outcome.reply, BindingSecret(brokered)
        identifier, adopted = brokered.placement["bindingID"], outcome.reason == ADOPTED
        polled, given = status["asyncOpInProgress"] and not adopted, credentials_in(reply.body)
        # An earlier leader may have received the credentials, and died before storing them.
        lost = adopted or (status.get("fetchingCredentials") if polled else brokered.repeated)
        stored = await secret.find() if lost and not given else None
        # A restored Secret is no use if the broker has had to make the binding anew.
        valid = stored and (
            adopted or brokered.origin not in CLAIMED or is_owned_by(stored, brokered.uid)
        )
        if stored and valid and secret.holds(stored, identifier):
            secret.note(await secret.keep(stored))
            return outcome
        retrievable = brokered.offered("class").get("bindingRetrievable")
        if polled or (not given and (reply.status == 200 or lost) and retrievable):
            if polled:
                status["fetchingCredentials"] = True
                await brokered.save()
            reply = await brokered.call(endpoint, "GET", user=brokered.asker)
            if not outcomes.is_fetched(reply):
                effect = Effect.UNHEARD if polled and reply.status != 404 else Effect.BROKEN
                hopeless = effect is Effect.BROKEN and not retrievable
                message = outcomes.describe(reply)
                return Outcome(effect, reply, message, hopeless, "FetchingBindingFailed")
        if not lost or credentials_in(reply.body):
            secret.note(await secret.write(reply.body or {}, identifier, new=not adopted))
            return outcome
        message = "the broker did not repeat the credentials; binding anew"
        if brokered.origin is Origin.CREATED:
            return Outcome(Effect.BROKEN, reply, message)
        # Somebody may be using the credentials, so this binding stays and a rotation adds another.
        status |= {"rebind": True, "secretProblem": message}
        return outcome

    async def tend(self, brokered: BrokeredObject) -> float:
        status, secret = brokered.status, BindingSecret(brokered)
        namespace = self.catalog.namespaces.get(brokered.namespace)
        leaving = namespace and "deletionTimestamp" in namespace["metadata"]
        if leaving or "externalProperties" not in status or not brokered.is_owed:
            return inf
        status.pop("missing", None)
        instance = self._instance(brokered.obj) or {}
        if self._follow_instance(brokered) and instance["status"].get("missing"):
            status["missing"] = True
        cached = self._secrets.get(secret.name, brokered.namespace)
        version = cached and cached["metadata"]["resourceVersion"]
        settled = cached and is_owned_by(cached, brokered.uid) != brokered.is_retained
        if not settled or version != status.get("secretVersion") or "secretProblem" in status:
            await secret.inspect()
        brokered.progress.reassess()
        now = time.time()
        if _needs_fetch(brokered) or (due := rotations.next_due(brokered.obj, status)) <= now:
            return 0
        wait = min(due, expiry if (expiry := rotations.expiry_of(status)) > now else inf) - now
        if "secretProblem" in status:
            # A Secret without our label causes no event.
            return min(wait, self.catalog.memory.backoff.next_wait(brokered.obj, "blocked"))
        return wait

    async def maintain(self, brokered: BrokeredObject) -> float:
        backoff, status = self.catalog.memory.backoff, brokered.status
        if "externalProperties" not in status:
            return 0
        if _needs_fetch(brokered):
            await _fetch_again(brokered)
        await Rotation(brokered).step()
        brokered.progress.reassess()
        await brokered.save()
        if _needs_fetch(brokered) or rotations.next_due(brokered.obj, status) <= time.time():
            return backoff.remaining(brokered.obj) or backoff.hold(brokered.obj, "retry")
        backoff.forget(brokered.obj)
        return 0

    async def prepare_removal(self, brokered: BrokeredObject) -> float:
        """Delete the Secret before unbinding, so that no Secret holds revoked credentials."""
        self._follow_instance(brokered)
        await BindingSecret(brokered).delete()
        return await Rotation(brokered).unbind_others()

    async def prepare_release(self, brokered: BrokeredObject) -> None:
        await BindingSecret(brokered).disown()


async def _own_if_made_anew(brokered: BrokeredObject, outcome: Outcome) -> None:
    """An inherited id that had been issued, and has been unbound since, is nobody else's now."""
    absent = brokered.status.get("inProgressProperties", {}).get("absent")
    anew = outcome.reply.status == 201 or (absent and outcome.reason != ADOPTED)
    identifier = brokered.placement["bindingID"]
    if anew and brokered.is_inherited and await BindingSecret(brokered).id_held() == identifier:
        brokered.inherit([each for each in brokered.inherited if each != identifier])


def _needs_fetch(brokered: BrokeredObject) -> bool:
    """Tenure 0.1.0 did not record when credentials expire."""
    wanting = "secretProblem" in brokered.status or "credentials" not in brokered.status
    return wanting and bool(brokered.offered("class").get("bindingRetrievable"))


async def _fetch_again(brokered: BrokeredObject) -> None:
    """Mend the Secret if the broker gives the credentials again, and learn when they expire."""
    status, secret = brokered.status, BindingSecret(brokered)
    await secret.inspect()
    try:
        reply = await brokered.call(await brokered.endpoint(brokered.placement), "GET")
        if reply.body is not None and reply.status < 500:
            status.setdefault("credentials", rotations.lifetime(reply.body.get("metadata")))
        if "secretProblem" in status and reply.status == 200 and credentials_in(reply.body):
            identifier = brokered.placement["bindingID"]
            secret.note(await secret.write(reply.body or {}, identifier, new=False))
    except (Blocked, NotStored) as problem:
        if "secretProblem" in status:
            brokered.ctx.event(brokered.obj, INJECTING, str(problem), warning=True)


def _check_bindable_now(binding: Object, instance: Object | None) -> None:
    name = binding["spec"]["instanceRef"]["name"]
    if not instance:
        raise Blocked("ReferencesNonexistentInstance", f"there is no instance {name}; create it")
    status = instance.get("status") or {}
    for state, holds in {
        "is being deleted": "deletionTimestamp" in instance["metadata"],
        "is gone at its broker": status.get("missing") or status.get(REPLACED),
        "is not provisioned yet": status.get("provisionStatus") != "Provisioned"
        or not placement_of(instance),
        "is being updated": status.get("asyncOpInProgress"),
        "is unusable, its broker says": status.get("unusable"),
    }.items():
        if holds:
            raise Blocked(NOT_READY, f"the instance {name} {state}")
