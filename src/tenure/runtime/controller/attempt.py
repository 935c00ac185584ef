"""One attempt at one object: its finalizer, its reconciler or clean-up, and how that ended."""

from datetime import UTC, datetime
from math import inf

import msgspec

from tenure.errors import PermanentError
from tenure.kube import troubles
from tenure.kube.decoding import shallow, unread
from tenure.kube.errors import ApiError
from tenure.kube.objects import finalizers_of, now
from tenure.kube.resources import Object
from tenure.runtime.cache.entry import Entry
from tenure.runtime.cache.store import Store
from tenure.runtime.client.call import Call
from tenure.runtime.client.events import QUIET_FOR
from tenure.runtime.client.kube import Kube
from tenure.runtime.client.readings import Readings
from tenure.runtime.client.requests import Requests
from tenure.runtime.context.functions import within
from tenure.runtime.controller import finalizers
from tenure.runtime.controller.departures import Whereabouts
from tenure.runtime.controller.misfits import explain, readable_part, salvage
from tenure.runtime.controller.scheduler import Outcome
from tenure.runtime.spec.declarations import ControllerSpec, Function
from tenure.runtime.spec.errors import TemporaryError
from tenure.runtime.types.convert import to_type

# How long somebody else gets to remove a finalizer before the owner is told, and how often after.
PATIENCE, REMINDER = 10.0, QUIET_FOR + 1


class Attempt:
    """Reconciles or cleans up the object of one cache entry."""

    def __init__(
        self, spec: ControllerSpec, store: Store, call: Call, entry: Entry, where: Whereabouts
    ) -> None:
        self._spec, self._store, self._call, self._entry = spec, store, call, entry
        self.where, self.work = where, f"the controller {spec.name}"
        # The reason and the message of an event, if the attempt itself knows what is wrong.
        self.trouble: tuple[str, str] | None = None
        # Whether it has found a deletion that waits for kopf.
        self.left_to_kopf = False
        # How many of the call's first writes only added the finalizer.
        self._preparations = 0

    async def run(self) -> None:
        spec, call, unreadable = self._spec, self._call, None
        try:
            obj = self._entry.decode()
        except msgspec.ValidationError as error:
            obj, unreadable = self._entry.identity(), error
        call.is_about(obj, obj)
        if self.where is Whereabouts.STRAY:
            await self._clean_up_stray()
            return
        if self.where is Whereabouts.VANISHED:
            # Only the server can say that it has not merely left the cache.
            if not await self._stored():
                await self._clean_up()
            return
        step = finalizers.next_step(obj, spec.finalizer)
        if step is finalizers.Step.CLEAN_UP:
            await self._clean_up()
        elif step is finalizers.Step.NOTHING:
            if finalizers.KOPF in finalizers_of(obj):
                self.left_to_kopf = True
                self._held(obj, finalizers.KOPF, "only a running kopf removes that")
        elif unreadable:
            self.trouble = troubles.MISFIT, str(unreadable)
            raise unreadable
        elif step is finalizers.Step.ADD_THEN_RECONCILE:
            # An object that has never fitted has nothing to clean up, and gets no finalizer.
            self._typed(obj)
            added = await finalizers.add(Kube(call), obj, spec.finalizer)
            self._preparations, call.readings = len(call.writes), Readings()
            self._entry = Entry.of(added, metadata_only=spec.primary.metadata_only)
            await self._invoke(spec.reconcile, obj := self._entry.decode(), self._typed(obj))
        else:
            await self._invoke(spec.reconcile, obj, self._typed(obj))

    async def _clean_up(self) -> None:
        spec, call, shape = self._spec, self._call, self._spec.primary.type
        assert spec.clean_up
        obj = readable_part(self._entry.partial())
        obj["metadata"].setdefault("deletionTimestamp", now())
        self.work = f"the clean-up of the controller {spec.name}"
        await self._invoke(spec.clean_up, obj, salvage(obj, shape) if shape else obj)
        latest = self._store.entries.get(call.key, self._entry)
        exists = self.where is not Whereabouts.VANISHED and latest.uid == self._entry.uid
        if call.requeue_after == inf and exists:
            resource = self._store.resource
            await finalizers.remove(Kube(call), latest.identity(), spec.finalizer, resource)

    async def _clean_up_stray(self) -> None:
        spec, call = self._spec, self._call
        obj = await self._stored()
        if not obj or finalizers.next_step(obj, spec.finalizer) is not finalizers.Step.CLEAN_UP:
            return
        if finalizers.was_added_by(call.writer, obj, spec.finalizer):
            self._entry = Entry.of(obj, metadata_only=spec.primary.metadata_only)
            await self._clean_up()
        else:
            why = f"the controller {spec.name} neither added that nor selects this object"
            self._held(obj, spec.finalizer, why)

    async def _stored(self) -> Object | None:
        """The object as the server has it, with its managed fields."""
        obj = await Requests(self._call).read(await self._call.locate(self._call.identity))
        return obj if obj and obj["metadata"]["uid"] == self._entry.uid else None

    def _held(self, obj: Object, finalizer: str, why: str) -> None:
        """Say that a finalizer holds up a deletion. Whoever added it may still have work to do."""
        deleted = datetime.fromisoformat(obj["metadata"]["deletionTimestamp"])
        wait = PATIENCE - (datetime.now(UTC) - deleted).total_seconds()
        self._call.requeue_after = wait if wait > 0 else REMINDER
        if wait <= 0:
            message = f"its deletion waits for the finalizer {finalizer}, and {why}. If no other "
            message += "operator has to clean up after it, remove the finalizer with kubectl edit"
            self.trouble = troubles.HELD, message

    def is_hopeless(self, error: BaseException) -> bool:
        """Whether a vanished object's clean-up has failed for want of the object, or for good."""
        if isinstance(error, ApiError) and error.is_missing(self._store.resource):
            return bool(error.details.get("name") == self._call.identity["metadata"]["name"])
        return isinstance(error, PermanentError)

    def outcome(self, error: BaseException | None, pause: float) -> Outcome:
        """A failure's own writes never bring it back, or it would skip its backoff."""
        writes, uid = self._call.writes, self._entry.uid
        quiet = writes if error else writes[: self._preparations]
        if self._spec.skip_own_status and not error:
            quiet += [w for w in writes if w.is_of_status and w.step and w.step.uid == uid]
        own = frozenset(write.step for write in quiet if write.step)
        if not error:
            return Outcome(self._call.requeue_after, pause=pause, own=own)
        permanent = isinstance(error, PermanentError)
        delay = error.delay if isinstance(error, TemporaryError) else None
        return Outcome(inf, True, permanent, _retry_after(error), pause, own, delay)

    async def _invoke(self, function: Function, obj: Object, subject: object) -> None:
        call, primary = self._call, self._spec.primary
        call.is_about(obj, subject)
        if not primary.metadata_only:
            call.readings.note_status(
                self._entry.uid, self._entry.resource_version, self._entry.json
            )
            if not primary.type and not unread(shallow(self._entry.json)):
                call.readings.note(self._store.resource, obj)
        call.leading().check()
        await within(self._spec.timeout, function(call, subject))

    def _typed(self, obj: Object) -> object:
        try:
            return to_type(obj, self._spec.primary.type) if self._spec.primary.type else obj
        except msgspec.ValidationError as error:
            self.trouble = troubles.MISFIT, f"{self.work} cannot read it: {explain(error, obj)}"
            raise


def _retry_after(error: BaseException | None) -> float:
    """How long the API server asked us to wait, even if the reconciler wrapped its answer."""
    seen = set()
    while error and id(error) not in seen:
        if isinstance(error, ApiError):
            return error.retry_after or 0
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return 0
