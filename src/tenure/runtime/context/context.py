"""The `ctx` that reconcilers and hooks are given."""

import logging
from datetime import datetime
from math import inf
from typing import Any

from tenure.durations import Duration, seconds
from tenure.errors import TenureError
from tenure.inprocess.term import AsyncTerm
from tenure.log import STANDARD, log
from tenure.runtime.client.call import Call
from tenure.runtime.client.kube import Kube


class _Log(logging.LoggerAdapter[logging.Logger]):
    """Names the controller and the object at the start of each line, and in its fields."""

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        fields = dict(self.extra or {})
        # A name may hold a percent sign, which only a line with arguments would interpret.
        start = " ".join(map(str, fields.values())).replace("%", "%%" if args else "%")
        # `logging` raises for a field that has the name of one of a record's own.
        extra = dict(options.get("extra") or {}).items()
        options["extra"] = fields | {f"{k}_" if k in STANDARD else k: v for k, v in extra}
        options["stacklevel"] = options.get("stacklevel", 1) + 1
        self.logger.log(level, f"{start}: {msg}", *args, **options)


class BaseContext:
    """What the `ctx` of an `async def` and of a plain `def` have in common."""

    def __init__(self, call: Call) -> None:
        self._call = call

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger that names the controller and the object."""
        fields = {"controller": self._call.name, "object": self._call.key}
        return _Log(log, {key: value for key, value in fields.items() if value})

    @property
    def lock(self) -> str:
        """The manager's lock as `NAMESPACE/NAME`, beside which an operator may keep its state."""
        return self._call.access.lock

    @property
    def slot(self) -> datetime:
        """The time for which a schedule is being run, in the schedule's zone."""
        if not self._call.slot:
            raise TenureError("only a function under @manager.schedule has a slot")
        return self._call.slot

    @property
    def attempt(self) -> int:
        """Which try this is: 1, and one more after each failure in a row during this term."""
        return self._call.attempt

    @property
    def request(self) -> Any:
        """The request that a webhook reviews: its `user`, `groups`, `operation` and `dry_run`."""
        if self._call.request is None:
            raise TenureError("only @manager.validate and @manager.mutate have a ctx.request")
        return self._call.request

    def warn(self, message: str) -> None:
        """Have a webhook's answer carry a warning, which kubectl prints."""
        if self._call.request is None:
            raise TenureError(
                "only @manager.validate and @manager.mutate have a sender to warn; use "
                "ctx.event(..., warning=True) or ctx.log.warning"
            )
        self._call.warnings.append(str(message))

    def requeue(self, after: Duration = 0) -> None:
        """Reconcile this object again within `after`. In a finalizer: it is not finished yet."""
        call = self._call
        if call.slot:
            raise TenureError("a slot of a schedule runs only once, so it cannot be requeued")
        if not call.identity:
            raise TenureError("a hook has no object to requeue; use a loop with ctx.term.sleep()")
        call.requeue_after = min(call.requeue_after, seconds(after, "requeue delay", inf))


class Context(BaseContext):
    """What a reconciler or a hook works with: `kube`, the client, and `term`, its leadership."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.kube = Kube(call)

    @property
    def term(self) -> AsyncTerm:
        """The term that this work belongs to. A lifespan or a webhook gets a `TenureError`."""
        return self._call.leading()

    def event(self, obj: object, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an event on `obj`, in the background."""
        self.term.check()
        call, kind = self._call, "Warning" if warning else "Normal"
        call.access.recorder.record(call.reference(obj), kind, reason, str(message))
