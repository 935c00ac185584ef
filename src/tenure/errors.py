"""The errors that Tenure shows to people."""

from datetime import timedelta
from math import inf


class TenureError(Exception):
    """A failure whose message is one line: what failed, on which object, and what to do next."""


class PermanentError(TenureError):
    """Says that trying again cannot help.

    A reconciler raises it to wait for its object to change, and a webhook to refuse a request.
    """


class TemporaryError(TenureError):
    """Fails a reconcile with a message for the object's owner, who sees it in an event.

    The next try comes after `delay`, or else after the usual backoff. A change brings it forward.
    """

    def __init__(self, message: str, delay: float | str | timedelta | None = None) -> None:
        # Imported late, because that module raises the errors of this one.
        from tenure.durations import seconds

        super().__init__(message)
        self.delay = None if delay is None else seconds(delay, "delay", inf)


class LeadershipLost(Exception):
    """The term is over, and the work must stop.

    It is no `TenureError`: losing a term is part of normal operation, and a handler for
    configuration or API failures must not swallow it.
    """
