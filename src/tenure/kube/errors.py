"""The ways in which a request to the API fails."""

from http.client import responses

from tenure.errors import TenureError
from tenure.kube.resources import Object, Resource
from tenure.text import printable


class KubeError(TenureError):
    """A request failed. Raised as it is when there are no credentials to send."""


class Unreachable(KubeError):
    """There was no usable answer. A write may have been applied all the same."""


class ApiError(KubeError):
    """The server, or a proxy in front of it, answered with a failure.

    `body` is the Status object, and is empty when the answer was anything else.
    """

    def __init__(
        self, status: int, body: Object | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(status, body, retry_after)
        self.status = status
        self.body: Object = body or {}
        self.reason = printable(str(self.body.get("reason") or ""))
        self.message = printable(str(self.body.get("message") or responses.get(status, "failure")))
        details = self.body.get("details")
        self.details: Object = details if isinstance(details, dict) else {}
        delay = self.details.get("retryAfterSeconds")
        if retry_after is None and isinstance(delay, int) and delay >= 0:
            retry_after = float(delay)
        self.retry_after = retry_after

    def is_missing(self, resource: Resource) -> bool:
        """Whether the object is gone. A 404 can also be a proxy's, or be about the namespace."""
        return self.status == 404 and self.details.get("kind") == resource.plural

    def is_conflict(self, resource: Resource | None = None) -> bool:
        """Whether the object already exists, or is no longer the one that the write expected.

        A 409 can also be a proxy's, or come from a busy quota, and then says nothing of the object.
        """
        kind = str(self.details.get("kind"))
        quota = kind.endswith("resourcequotas") and not (resource and resource.plural == kind)
        return self.status == 409 and bool(self.body) and not quota

    def __str__(self) -> str:
        text = f"{self.message} (HTTP {self.status})"
        if self.status == 401:
            return f"{text}: the cluster did not accept the credentials; log in again or renew them"
        return text
