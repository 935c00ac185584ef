"""One attempt at one object: its finalizer, its reconciler or clean-up, and how that ended."""

from math import inf

from tenure.errors import PermanentError
from tenure.kube.errors import ApiError
from tenure.kube.resources import Object
from tenure.runtime.cache.informer import Entry
from tenure.runtime.cache.store import Store
from tenure.runtime.client.call import Call
from tenure.runtime.client.kube import Kube
from tenure.runtime.client.readings import Readings
from tenure.runtime.context.functions import within
from tenure.runtime.controller import finalizers
from tenure.runtime.controller.scheduler import Outcome
from tenure.runtime.spec.declarations import ControllerSpec, Function
from tenure.runtime.types.convert import to_type


class Attempt:
    """Reconciles or cleans up the object of one cache entry."""

    def __init__(self, spec: ControllerSpec, store: Store, call: Call, entry: Entry) -> None:
        self._spec, self._store, self._call, self._entry = spec, store, call, entry
        # How many of the call's first writes only added the finalizer.
        self._preparations = 0

    async def run(self) -> None:
        spec, call, obj = self._spec, self._call, self._entry.decode()
        call.is_about(obj, obj)
        step = finalizers.next_step(obj, spec.finalizer)
        if step is finalizers.Step.CLEAN_UP and spec.clean_up:
            await self._invoke(spec.clean_up, obj)
            latest = self._store.entries.get(call.key, self._entry)
            if call.requeue_after == inf and latest.uid == self._entry.uid:
                resource = self._store.resource
                await finalizers.remove(Kube(call), latest.decode(), spec.finalizer, resource)
        elif step is finalizers.Step.ADD_THEN_RECONCILE:
            # Decode first. An object that does not fit the controller's type could never be
            # cleaned up, so a finalizer would block its deletion for ever.
            self._typed(obj)
            added = await finalizers.add(Kube(call), obj, spec.finalizer)
            self._preparations, call.readings = len(call.writes), Readings()
            self._entry = Entry.of(added, metadata_only=spec.primary.metadata_only)
            await self._invoke(spec.reconcile, self._entry.decode())
        elif step is finalizers.Step.RECONCILE:
            await self._invoke(spec.reconcile, obj)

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
        return Outcome(inf, True, permanent, _retry_after(error), pause, own)

    async def _invoke(self, function: Function, obj: Object) -> None:
        call, primary = self._call, self._spec.primary
        call.is_about(obj, subject := self._typed(obj))
        if not primary.metadata_only:
            call.readings.note_status(self._entry.uid, str(self._entry.version), self._entry.json)
            if not primary.type:
                call.readings.note(self._store.resource, obj)
        call.leading().check()
        await within(self._spec.timeout, function(call, subject))

    def _typed(self, obj: Object) -> object:
        return to_type(obj, self._spec.primary.type) if self._spec.primary.type else obj


def _retry_after(error: BaseException | None) -> float:
    """How long the API server asked us to wait, even if the reconciler wrapped its answer."""
    seen = set()
    while error and id(error) not in seen:
        if isinstance(error, ApiError):
            return error.retry_after or 0
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return 0
