"""The `ctx` that reconcilers and hooks are given."""

import logging
from collections.abc import MutableMapping
from datetime import datetime
from math import inf
from typing import Any

from tenure.durations import Duration, seconds
from tenure.errors import TenureError
from tenure.inprocess.term import AsyncTerm
from tenure.log import log
from tenure.runtime.client.events import Recorder
from tenure.runtime.client.kube import Kube
from tenure.runtime.client.requests import no_term
from tenure.runtime.types.merging import bare


class _Log(logging.LoggerAdapter[logging.Logger]):
    """Names the controller and the object at the start of each line, and in its fields."""

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, Any]:
        fields = dict(self.extra or {})
        extra = fields | (kwargs.get("extra") or {})
        return f"{' '.join(map(str, fields.values()))}: {msg}", {**kwargs, "extra": extra}


class Context:
    """What a reconciler or a hook works with: `kube`, the client, and `term`, its leadership."""

    def __init__(
        self, kube: Kube, term: AsyncTerm | None, recorder: Recorder, key: str = ""
    ) -> None:
        self.kube = kube
        self._term = term
        self._recorder = recorder
        self._key = key
        self._requeue_after = inf
        self._slot: datetime | None = None

    @property
    def term(self) -> AsyncTerm:
        """The term that this work belongs to. A lifespan or a webhook gets a `TenureError`."""
        if not self._term:
            raise no_term()
        return self._term

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger that names the controller and the object."""
        fields = {"controller": self.kube._requests.writer.controller, "object": self._key}
        return _Log(log, {key: value for key, value in fields.items() if value})

    @property
    def lock(self) -> str:
        """The manager's lock as `NAMESPACE/NAME`, beside which an operator may keep its state."""
        return self.kube._access.lock

    @property
    def slot(self) -> datetime:
        """The time for which a schedule is being run, in the schedule's zone."""
        if not self._slot:
            raise TenureError("only a function under @manager.schedule has a slot")
        return self._slot

    def requeue(self, after: Duration = 0) -> None:
        """Reconcile this object again within `after`. In a finalizer: it is not finished yet."""
        if self._slot:
            raise TenureError("a slot of a schedule runs only once, so it cannot be requeued")
        if not self.kube._has_subject:
            raise TenureError("a hook has no object to requeue; use a loop with ctx.term.sleep()")
        self._requeue_after = min(self._requeue_after, seconds(after, "requeue delay", inf))

    def event(self, obj: object, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an event on `obj`, in the background."""
        self.term.check()
        about = bare(self.kube._reference(obj))
        self._recorder.record(about, "Warning" if warning else "Normal", reason, str(message))
