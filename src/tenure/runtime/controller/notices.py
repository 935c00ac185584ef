"""Telling an object's owner, in events on the object, when its trouble begins and when it ends.

More people can read an event than the operator's log or a Secret, and any error may quote a
credential. So only a message that was written for the owner is passed on.
"""

from tenure.errors import PermanentError
from tenure.kube import troubles
from tenure.kube.errors import ApiError
from tenure.kube.resources import Object
from tenure.runtime.client.events import Recorder
from tenure.runtime.spec.errors import TemporaryError

# Fewer failures in a row, which take under a second, are a hiccup.
PERSISTENT = 4


def trouble_of(error: BaseException, failures: int, work: str) -> tuple[str, str] | None:
    """Return the reason and the message of the event that a failure of `work` calls for, if any."""
    if isinstance(error, PermanentError):
        return troubles.PERMANENT, str(error)
    if isinstance(error, TemporaryError):
        return troubles.TEMPORARY, str(error)
    if failures < PERSISTENT:
        return None
    cause = type(error).__name__
    if isinstance(error, ApiError):
        cause = f"HTTP {error.status} {error.reason}".strip() + " from the API server"
    return (
        troubles.FAILING,
        f"{work} keeps failing with {cause}; the operator's log has the details",
    )


class Notices:
    """One controller's events of trouble."""

    def __init__(self, recorder: Recorder, controller: str) -> None:
        self._recorder, self._controller = recorder, controller
        self._troubled: set[str] = set()

    def warn(self, about: Object, reason: str, message: str) -> None:
        if (uid := about["metadata"]["uid"]) not in self._troubled:
            self._troubled.add(uid)
            self._recorder.forget(uid, self._controller)
        self._recorder.record(about, "Warning", reason, message, self._controller)

    def succeeded(self, about: Object) -> None:
        if (uid := about["metadata"]["uid"]) in self._troubled:
            self.forget(uid)
            message = f"the controller {self._controller} has succeeded"
            self._recorder.record(about, "Normal", troubles.RECOVERED, message, self._controller)

    def forget(self, uid: str) -> None:
        self._troubled.discard(uid)
