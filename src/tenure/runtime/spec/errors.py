"""How a reconciler fails and names the delay."""

from datetime import timedelta
from math import inf

from tenure.durations import seconds
from tenure.errors import TenureError


class TemporaryError(TenureError):
    """Fails a reconcile with a message for the object's owner, who sees it in an event.

    The next try comes after `delay`, or else after the usual backoff. A change brings it forward.

    ```python
    raise tenure.TemporaryError("the database is still starting", delay="30s")
    ```
    """

    def __init__(self, message: str, delay: float | str | timedelta | None = None) -> None:
        super().__init__(message)
        self.delay = None if delay is None else seconds(delay, "delay", inf)
