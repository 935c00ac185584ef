"""One instance or binding during one reconcile: its stored status, and its calls to its broker."""

import copy
import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from itertools import chain

from tenure import ApiError, Context, key_of
from tenure.catalog.api.kinds import BINDINGS, name_of
from tenure.catalog.osb.client import Endpoint, Reply
from tenure.catalog.osb.outcomes import Outcome
from tenure.catalog.shared import parameters
from tenure.catalog.shared.catalog import Catalog, claim_of, family_in
from tenure.catalog.shared.endpoints import endpoint_of
from tenure.catalog.shared.problems import Blocked, leaves, redact
from tenure.catalog.shared.progress import Operation, Progress
from tenure.kube.objects import now
from tenure.kube.resources import Object

NO_BROKER = "ReferencesNonexistentBroker"


class BrokeredObject:
    """An instance or a binding during one reconcile.

    It holds a working copy of the status, stores that copy, calls the object's broker, and collects
    the secrets to redact from the broker's answers.
    """

    def __init__(self, catalog: Catalog, ctx: Context, obj: Object) -> None:
        self.catalog = catalog
        self.ctx = ctx
        self.obj = obj
        self.uid, self.namespace = obj["metadata"]["uid"], obj["metadata"]["namespace"]
        self.deleting = "deletionTimestamp" in obj["metadata"]
        self.status: Object = copy.deepcopy(
            catalog.memory.unwritten.get(self.uid) or obj.get("status") or {}
        )
        self.progress = Progress(self.status, binding=obj["kind"] == BINDINGS.kind)
        # Whether the call being made repeats an earlier call that may have applied.
        self.repeated = False
        # The values to redact from the broker's messages.
        self.secrets: list[str] = []

    @property
    def spec(self) -> Object:
        return self.obj["spec"]  # type: ignore[no-any-return]

    @property
    def generation(self) -> int:
        return int(self.obj["metadata"]["generation"])

    @property
    def placement(self) -> Object:
        return self.status.get("placement") or {}

    @property
    def age_of_operation(self) -> float:
        started = self.status.get("operationStartTime")
        return time.time() - datetime.fromisoformat(started).timestamp() if started else 0

    async def complete_spec(self, spec: Object, labels: dict[str, str]) -> None:
        """Store the defaults that the original catalog's webhooks filled in."""
        metadata = self.obj["metadata"]
        if (
            spec.items() <= self.spec.items()
            and labels.items() <= (metadata.get("labels") or {}).items()
        ):
            return
        guard = {"labels": labels, "resourceVersion": metadata["resourceVersion"]}
        self.obj = await self.ctx.kube.patch(self.obj, {"metadata": guard, "spec": spec})

    async def save(self, *, intent: bool = False) -> None:
        """Store the status. An intent is stored only if nothing at all has changed meanwhile."""
        while self.status != (stored := self.obj.get("status")):
            try:
                body = self.obj | {"status": self.status}
                self.obj = await self.ctx.kube.replace(body, subresource="status")
                self.catalog.memory.unwritten.pop(self.uid, None)
                return
            except ApiError as error:
                if (
                    self.deleting
                    and error.status == 404
                    and error.details.get("kind") == "namespaces"
                ):
                    # The namespace is gone, but the service must still be deleted, so keep the
                    # status in memory. The next leader starts over, and a DELETE may be repeated.
                    self.catalog.memory.unwritten[self.uid] = copy.deepcopy(self.status)
                    return
                # If only the spec was edited, write again, or the broker's answer would be lost.
                stale = error.is_conflict() and not intent
                latest = stale and await self.ctx.kube.fresh(self.obj)
                if not latest or latest.get("status") != stored:
                    raise
                self.obj = latest

    async def begin(self, operation: Operation, placement: Object, properties: Object) -> None:
        """Claim the object's id at the broker, and store the intent to create or update."""
        cache = (
            self.catalog.bindings if self.obj["kind"] == BINDINGS.kind else self.catalog.instances
        )
        claim = claim_of(self.obj, placement)
        if claim in self.catalog.claiming or set(cache.keys("claims", claim)) - {key_of(self.obj)}:
            # Otherwise a tenant could bind to, and delete, another's instance by copying its id.
            raise Blocked(operation.failed, "another object has this externalID; leave it out")
        self.catalog.claiming.add(claim)
        try:
            self.status |= {"placement": placement, "inProgressProperties": properties}
            self.progress.begin(operation, self.generation, now())
            await self.save(intent=True)
        finally:
            self.catalog.claiming.discard(claim)

    async def broker(self, placement: Object) -> Object:
        """Read the broker from the API server, since a cache may not show that it is being deleted.

        A broker's deletion waits only for the intents that were stored before the deletion began.
        """
        family, name = family_in(placement), placement["brokerName"]
        broker = await self.ctx.kube.get(name_of(family.brokers), name, family.home(self.obj))
        if not broker:
            raise Blocked(NO_BROKER, f"there is no {family.brokers.kind} {name}; create it")
        return broker

    async def endpoint(self, placement: Object, *, creating: bool = False) -> Endpoint:
        broker = await self.broker(placement)
        if creating and "deletionTimestamp" in broker["metadata"]:
            raise Blocked(NO_BROKER, f"the broker {placement['brokerName']} is being deleted")
        endpoint = await endpoint_of(self.catalog, self.ctx.kube, broker, protect=creating)
        self.secrets += endpoint.secrets
        return endpoint

    async def call(
        self, endpoint: Endpoint, method: str, *tail: str, body: Object | None = None, **query: str
    ) -> Reply:
        placement = self.placement
        path = ["service_instances", placement["instanceID"]]
        path += ["service_bindings", placement["bindingID"]] if "bindingID" in placement else []
        ids = {"service_id": placement["serviceID"], "plan_id": placement["planID"]}
        if body is None:
            query |= ids
        if method != "GET":
            query["accepts_incomplete"] = "true"
        self.ctx.term.check()
        return await self.catalog.osb.call(
            endpoint, method, [*path, *tail], query=query, body=body, user=self.spec.get("userInfo")
        )

    async def context(self) -> Object:
        cluster = self.catalog.options.cluster_id or await self.namespace_uid("kube-system")
        return {"platform": "kubernetes", "namespace": self.namespace, "clusterid": cluster}

    async def namespace_uid(self, name: str) -> str:
        namespace = self.catalog.namespaces.get(name) or await self.ctx.kube.get("namespaces", name)
        return str(namespace["metadata"]["uid"]) if namespace else name

    def remember(self, topic: str, secrets: Iterable[str]) -> None:
        """Keep `secrets` for this term: a broker may quote them after their Secret is deleted."""
        if found := set(secrets):
            known = self.catalog.memory.secrets.setdefault(self.uid, {})
            known.setdefault(topic, set()).update(found)
            self.secrets += found

    def remember_credentials(self, secret: Object | None) -> None:
        values = parameters.secret_data(secret or {}).values()
        self.remember("credentials", (value.decode(errors="replace") for value in values))

    async def redacted(self, outcome: Outcome) -> Outcome:
        message = outcome.message
        if message and outcome.body:
            # A poll or a deletion sends no secrets, but the broker's answer may still quote some.
            unknown = set()
            try:
                self.remember(
                    "parameters", (await parameters.gather(self.ctx.kube, self.obj)).secrets
                )
            except Blocked:
                unknown.add("parameters")
            if name := self.spec.get("secretName"):
                secret = await self.ctx.kube.get("secrets", name, self.namespace)
                self.remember_credentials(secret)
                if not secret and "externalProperties" in self.status:
                    unknown.add("credentials")
            known = self.catalog.memory.secrets.get(self.uid, {})
            self.secrets += [*leaves(outcome.body.get("credentials")), *chain(*known.values())]
            if unknown - known.keys() and (said := outcome.body.get("description")):
                message = message.replace(str(said), "(withheld: it may quote a deleted Secret)")
        return replace(outcome, message=redact(message, self.secrets))
