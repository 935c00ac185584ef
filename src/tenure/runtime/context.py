"""The `ctx` that reconcilers and hooks are given."""

from math import inf

from tenure.durations import Duration, seconds
from tenure.errors import TenureError
from tenure.inprocess.term import AsyncTerm
from tenure.runtime.client.kube import Kube
from tenure.runtime.client.merging import bare
from tenure.runtime.recorder import Recorder


class Context:
    """What a reconciler or a hook works with: `kube`, the client, and `term`, its leadership."""

    def __init__(self, kube: Kube, term: AsyncTerm | None, recorder: Recorder) -> None:
        self.kube = kube
        self._term = term
        self._recorder = recorder
        self._requeue_after = inf

    @property
    def term(self) -> AsyncTerm:
        """The term that this work belongs to. A lifespan has none, and gets a `TenureError`."""
        if not self._term:
            raise TenureError(
                "a lifespan runs on every replica, so it has no term and may only read; "
                "move this call to a @manager.while_leading task"
            )
        return self._term

    def requeue(self, after: Duration = 0) -> None:
        """Reconcile this object again within `after`. In a finalizer: it is not finished yet."""
        if not self.kube._has_subject:
            raise TenureError("a hook has no object to requeue; use a loop with ctx.term.sleep()")
        self._requeue_after = min(self._requeue_after, seconds(after, "requeue delay"))

    def event(self, obj: object, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an event on `obj`, in the background."""
        self.term.check()
        about = bare(self.kube._reference(obj))
        self._recorder.record(about, "Warning" if warning else "Normal", reason, str(message))
