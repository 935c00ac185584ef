"""What a reconciler is given beside its object."""

from math import inf

from tenure.durations import Duration, seconds
from tenure.inprocess.term import AsyncTerm
from tenure.runtime.client.kube import Kube
from tenure.runtime.recorder import Recorder


class Context:
    def __init__(self, kube: Kube, term: AsyncTerm, recorder: Recorder) -> None:
        self.kube = kube
        self.term = term
        self._recorder = recorder
        self._requeue_after = inf

    def requeue(self, after: Duration = 0) -> None:
        """Reconcile this object again within `after`. In a finalizer: it is not finished yet."""
        self._requeue_after = min(self._requeue_after, seconds(after, "requeue delay"))

    def event(self, obj: object, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an event on `obj`, in the background."""
        self.term.check()
        about = self.kube._reference(obj)
        about = {key: about[key] for key in ("apiVersion", "kind", "metadata")}
        self._recorder.record(about, "Warning" if warning else "Normal", reason, str(message))
