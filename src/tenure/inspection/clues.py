"""Why a lease can be lost, and the kinds of fact that point to each cause."""

from enum import StrEnum


class RootCause(StrEnum):
    """The values of `rootCause`. docs/causes.md says what proves each."""

    ETCD_SLOW = "etcd-slow"
    ETCD_DOWN = "etcd-down"
    ETCD_FULL = "etcd-full"
    API_UNREACHABLE = "api-unreachable"
    API_OVERLOADED = "api-overloaded"
    CLIENT_THROTTLED = "client-throttled"
    FORBIDDEN = "forbidden"
    UNAUTHORIZED = "unauthorized"
    CERTIFICATE = "certificate"
    DNS = "dns"
    WEBHOOK = "webhook"
    NAMESPACE_TERMINATING = "namespace-terminating"
    PROCESS_STALLED = "process-stalled"
    CLOCK_SKEW = "clock-skew"
    LOCK_STOLEN = "lock-stolen"
    UNKNOWN = "unknown"


class Hint(StrEnum):
    """What an error or a neighbour's line says, where that is not a cause by itself."""

    # Errors on the lock.
    CONFLICT = "conflict"
    LIMITER = "the rate limiter gave up"
    # The API server answered 403 before it had loaded even its built-in roles.
    STARTING = "the API server is starting"
    RELEASE = "the release failed"
    ANSWERED = "the API server or a proxy answered, with a fault that has no name here"
    # The API server's reason for a 401.
    BAD_CERTIFICATE = "a client's certificate was refused"
    BAD_TOKEN = "a client's token was refused"
    EARLY_CREDENTIAL = "a client's credential is not valid yet"
    # Lines and statuses of the neighbours.
    CLOCK_STEP = "the clock was stepped"
    API_SERVER_ENDED = "an API server's container ended"
    API_SERVER_UNREADY = "an API server failed a probe, or was stopped"
    WATCH_CUT = "the connection under a watch broke"
    SIGNAL = "the process was asked to stop"
    CONTEXT = "worth quoting, and proves nothing"
    LOG_END = "the log's last line"


Symptom = RootCause | Hint
# One outage looks like any of these, depending on the node from which it is seen.
OUTAGE = {
    *(RootCause.API_UNREACHABLE, RootCause.API_OVERLOADED, RootCause.PROCESS_STALLED),
    *(RootCause.ETCD_SLOW, RootCause.ETCD_DOWN, RootCause.ETCD_FULL, RootCause.UNKNOWN),
}
