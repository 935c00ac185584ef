"""One instance or binding during one reconcile: its stored status, and its calls to its broker."""

import copy
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Self

from tenure import ApiError, Context, Object, key_of
from tenure.catalog.api.kinds import BINDINGS, CLAIMED_BY, name_of
from tenure.catalog.osb.client import Endpoint
from tenure.catalog.osb.outcomes import Outcome, Reply
from tenure.catalog.rules import inheritance, moves
from tenure.catalog.rules.origins import Home, Origin, origin_of, record_of
from tenure.catalog.rules.parameters import Parameters, secret_data
from tenure.catalog.rules.problems import REDACTED, Blocked
from tenure.catalog.rules.progress import (
    UPDATE,
    Operation,
    Progress,
    Step,
    is_owed,
    needs_deletion,
    next_step,
)
from tenure.catalog.shared import references
from tenure.catalog.shared.catalog import Catalog, claims_of, family_in
from tenure.catalog.shared.endpoints import endpoint_of
from tenure.catalog.shared.parameters import gather
from tenure.catalog.shared.sealing import sealing_key
from tenure.objects import annotations_of, now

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
        self.is_binding = obj["kind"] == BINDINGS.kind
        self.cache = catalog.bindings if self.is_binding else catalog.instances
        latest = catalog.latest(obj)
        self.status: Object = copy.deepcopy(latest.get("status") or {})
        self.progress = Progress(self.status, binding=self.is_binding)
        if needs_deletion(self.status) or not self.deleting or is_owed(latest):
            self.progress.set_origin(origin_of(latest))
        if self.placement and needs_deletion(self.status):
            self.status["placement"] = catalog.followed(obj, self.placement)
        # Whether the call being made repeats an earlier call that may have applied.
        self.repeated = False
        # The values to redact from the broker's messages.
        self.secrets: list[str] = []
        # The uid of this cluster's `kube-system`.
        self.cluster = ""

    @classmethod
    async def open(cls, catalog: Catalog, ctx: Context, obj: Object) -> Self:
        """Return `obj` with a status that says which of its ids are inherited."""
        self, record = cls(catalog, ctx, obj), record_of(obj)
        self.cluster = await self._namespace_uid("kube-system")
        old = record and not record.cluster
        home = await self._namespace_uid(record.home.namespace) if record and old else ""
        self.inherit(inheritance.inherited_ids(catalog.latest(obj), self.cluster, home))
        if self.is_inherited and self.origin is Origin.CREATED:
            # Its status came with the backup, and must not allow a clean-up.
            self.progress.set_origin(Origin.RESTORED)
        return self

    def inherit(self, ids: list[str]) -> None:
        inheritance.show(self.status, ids, self.cluster)

    @property
    def inherited(self) -> list[str]:
        return list(self.status.get("inherited", ()))

    @property
    def is_inherited(self) -> bool:
        """Whether another cluster may be using its current id."""
        return inheritance.current_id(self.current) in self.inherited

    def _check_claimed(self, identifier: str) -> None:
        if identifier in self.inherited:
            message = f"{inheritance.IN_USE}, so this change waits; {inheritance.ADVICE}"
            raise Blocked(inheritance.UNCLAIMED, message)

    def note_accepted(self, outcome: Outcome) -> None:
        """A first request that finds a chosen id in place has found somebody else's object."""
        found = outcome.reply.status == 200 and not self.status["asyncOpInProgress"]
        first = not self.repeated and self.progress.operation is self.progress.creation
        claimed = annotations_of(self.obj).get(CLAIMED_BY) == self.cluster
        if found and first and self.origin is Origin.UNKNOWN and not claimed:
            self.inherit(inheritance.all_ids(self.current))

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
    def current(self) -> Object:
        """The object with the working copy of its status."""
        return self.obj | {"status": self.status}

    @property
    def origin(self) -> Origin:
        return origin_of(self.current)

    @property
    def step(self) -> Step:
        return next_step(self.status, self.generation, deleting=self.deleting)

    @property
    def is_owed(self) -> bool:
        return is_owed(self.current)

    @property
    def is_unplaced(self) -> bool:
        """Whether the broker may hold something for it, and the status does not say where."""
        return not self.placement and self.is_owed

    @property
    def is_retained(self) -> bool:
        return self.spec.get("deletionPolicy") == "Retain"

    @property
    def is_being_removed(self) -> bool:
        return self.status.get("currentOperation") == self.progress.removal.name

    @property
    def asker(self) -> Object | None:
        """Who asked for the current operation. Nobody asks for a clean-up or a due update."""
        if self.progress.operation is self.progress.removal:
            return self.spec.get("deletedBy")
        return None if self.status.get("updateDue") else self.spec.get("userInfo")

    @property
    def age_of_operation(self) -> float:
        started = self.status.get("operationStartTime")
        return time.time() - datetime.fromisoformat(started).timestamp() if started else 0

    @property
    def polling_limit(self) -> float:
        longest = self.catalog.options.operation_timeout
        return min(self.placement.get("maximumPollingDuration") or longest, longest)

    def offered(self, what: str) -> Object:
        """Return the spec of its cached `broker`, `class` or `plan`, or {} if that was deleted."""
        return self.catalog.offered(self.obj, self.placement, what)

    async def save(self, *, intent: bool = False) -> None:
        """Store the status. An intent is stored only if nothing at all has changed meanwhile."""
        while self.status != (stored := self.obj.get("status")):
            try:
                self.obj = await self.ctx.kube.replace(self.current, subresource="status")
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

    def rivals(self, placement: Object) -> set[str]:
        """Return the keys of the other objects that hold this placement's id."""
        claims = claims_of(self.obj, placement, by_url=self.is_unplaced)
        return {key for c in claims for key in self.cache.keys("claims", c)} - {key_of(self.obj)}

    @contextmanager
    def claim(self, placement: Object) -> Iterator[None]:
        """Reserve the placement's id while the status that claims it is being stored."""
        claims = claims_of(self.obj, placement, by_url=self.is_unplaced)
        if claims & self.catalog.claiming or self.rivals(placement):
            # Otherwise a tenant could bind to, and delete, another's instance by copying its id.
            advice = "leave it out, or wait until that object is gone"
            raise Blocked(
                self.progress.creation.failed, f"another object has this externalID; {advice}"
            )
        self.catalog.claiming |= claims
        try:
            yield
        finally:
            self.catalog.claiming -= claims

    async def begin(self, operation: Operation, placement: Object, properties: Object) -> None:
        """Claim the object's id at the broker, and store the intent to create or update."""
        if operation is UPDATE:
            self._check_claimed(placement["instanceID"])
        with self.claim(placement):
            self.status |= {"placement": placement, "inProgressProperties": properties}
            self.progress.begin(operation, self.generation, now())
            await self.save(intent=True)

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
        if (old := moves.located(placement, broker)["brokerURL"]) != moves.url_of(broker):
            # Another broker must not get our ids and parameters, and may answer 200 to anything.
            family = family_in(placement)
            service = await self.ctx.kube.get(
                name_of(family.classes), placement["className"], family.home(self.obj)
            )
            if not (references.is_listed(broker) and service) or references.is_removed(service):
                message = f"the broker at {moves.url_of(broker)} has not listed its class"
                raise Blocked(NO_BROKER, f"{message}; {moves.advice(old)}")
        endpoint = await endpoint_of(self.catalog, self.ctx.kube, broker, protect=creating)
        self.secrets += endpoint.secrets
        return endpoint

    async def call(
        self,
        endpoint: Endpoint,
        method: str,
        *tail: str,
        body: Object | None = None,
        user: Object | None = None,
        binding: str = "",
        query: dict[str, str] | None = None,
    ) -> Reply:
        """Call the broker about this object, or about `binding`, which is another of its ids."""
        placement, query = self.placement, dict(query or {})
        path = ["service_instances", placement["instanceID"]]
        path += ["service_bindings", binding or placement["bindingID"]] if self.is_binding else []
        if method in ("PATCH", "DELETE"):
            self._check_claimed(path[-1])
        if body is None:
            query |= {"service_id": placement["serviceID"], "plan_id": placement["planID"]}
        if method != "GET":
            query["accepts_incomplete"] = "true"
        self.ctx.term.check()
        reply = await self.catalog.osb.call(
            endpoint, method, [*path, *tail], query=query, body=body, user=user
        )
        moves.note_answer(placement, endpoint.url, method, reply)
        return reply

    async def poll(
        self, endpoint: Endpoint, token: str | None, user: Object | None, binding: str = ""
    ) -> Reply:
        query = {"operation": token} if token else {}
        return await self.call(
            endpoint, "GET", "last_operation", user=user, binding=binding, query=query
        )

    async def here(self) -> Home:
        cluster = self.catalog.options.cluster_id or self.cluster
        space = await self._namespace_uid(self.namespace)
        return Home(cluster, self.namespace, space, self.obj["metadata"]["name"])

    async def home(self) -> Home:
        """Return where the object was first requested, which a restore does not change."""
        return record.home if (record := record_of(self.obj)) else await self.here()

    async def _namespace_uid(self, name: str) -> str:
        namespace = self.catalog.namespaces.get(name) or await self.ctx.kube.get("namespaces", name)
        return str(namespace["metadata"]["uid"]) if namespace else name

    async def parameters(self) -> Parameters:
        given = await gather(self.ctx.kube, self.obj, self.status.get("defaultProvisionParameters"))
        self.remember("parameters", given.secrets)
        if REDACTED in given.shown.values():
            given.key = await sealing_key(self.ctx)
        return given

    def remember(self, topic: str, secrets: Iterable[str]) -> None:
        """Keep `secrets` for this term: a broker may quote them after their Secret is deleted."""
        if found := set(secrets):
            known = self.catalog.memory.secrets.setdefault(self.uid, {})
            known.setdefault(topic, set()).update(found)
            self.secrets += found

    def remember_credentials(self, secret: Object | None, topic: str = "credentials") -> None:
        values = secret_data(secret or {}).values()
        self.remember(topic, (value.decode(errors="replace") for value in values))
