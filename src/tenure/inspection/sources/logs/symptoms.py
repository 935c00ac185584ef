"""What an error's text says of its cause, and what the neighbours log at such times."""

import re
from contextlib import suppress
from dataclasses import dataclass

import durationpy

from tenure.inspection.clues import Hint, RootCause, Symptom

HOST = r"(?:[*\w.-]{1,253}|\[[\da-f:.]{2,45}\])(?::\d{1,5})?"
FULL = r"(?:mvcc: )?database space exceeded|alarm:NOSPACE|alarm raised\W+alarm\W+NOSPACE"
# What these wordings match is quoted in reports, except under `.*` and `.{1,N}`.
# The first match counts. An error names each layer that it passed, and the order finds the deepest:
# a webhook's or a resolver's "connection refused" is not the API server's.
ERRORS: list[tuple[Symptom, str]] = [
    (RootCause.NAMESPACE_TERMINATING, r"because it is being terminated"),
    (RootCause.WEBHOOK, r"failed calling (?:admission )?webhook|admission webhook .{1,300} denied"),
    (RootCause.WEBHOOK, r"ValidatingAdmissionPolicy .{1,600} denied"),
    (RootCause.ETCD_SLOW, r"etcdserver: (?:request timed out|leader changed|no leader|too many)"),
    (RootCause.ETCD_FULL, FULL),
    (RootCause.ETCD_DOWN, r"rpc error: code = Unavailable .*:2379\b"),
    (Hint.ANSWERED, r'rpc error: code|Internal Server Error: .*(?:Post|Get) \\*"http'),
    (Hint.ANSWERED, r'exceeded quota|": Forbidden$|a response in the time allotted'),
    (RootCause.DNS, rf"\blookup {HOST}(?: on {HOST})?: |no such host|server misbehaving"),
    (RootCause.DNS, r"Name or service not known|failure in name resolution|UnknownHostException"),
    (RootCause.CLOCK_SKEW, r"current time [\d:.TZ+-]+ is before|certificate is not yet valid"),
    (RootCause.CLOCK_SKEW, r"[Tt]oken (?:is not valid yet|used before issued)"),
    (RootCause.CERTIFICATE, r"tls: (?:(?:bad|expired|unknown|revoked|unsupported) )?certificate"),
    (RootCause.CERTIFICATE, r"x509: |certificate verify failed"),
    (RootCause.API_OVERLOADED, r"[Tt]oo ?[Mm]any ?[Rr]equests|\(HTTP 429\)"),
    (
        Hint.STARTING,
        r'clusterrole[.a-z8]* \\*"system:(?:discovery|basic-user|public-info-viewer)\\*" not',
    ),
    (Hint.STARTING, r"not yet ready to handle request"),
    (RootCause.UNAUTHORIZED, r'User \\*"system:anonymous|Unauthorized|must be logged in|HTTP 401'),
    (RootCause.UNAUTHORIZED, r"asked for the client to provide credentials"),
    (RootCause.FORBIDDEN, r'User \\*"[^"]+" cannot '),
    (RootCause.API_UNREACHABLE, r"connection refused|no route to host|network is unreachable"),
    (RootCause.API_UNREACHABLE, rf"dial tcp {HOST}:? (?:i/o timeout|connect: )|actively refused"),
    (
        RootCause.API_UNREACHABLE,
        r"connection reset by peer|client connection lost|: (?:unexpected )?EOF\b",
    ),
    (
        RootCause.API_UNREACHABLE,
        r"apiserver is shutting down|currently unable to handle|sent GOAWAY",
    ),
    (RootCause.API_UNREACHABLE, r"read: connection timed out"),
    (RootCause.API_UNREACHABLE, r"Bad Gateway|Service Unavailable|\(HTTP 50[23]\)"),
    (Hint.LIMITER, r"rate limiter Wait returned|rate: Wait\(n=\d+\) would exceed"),
    (Hint.CONFLICT, r"the object has been modified"),
]
# Tenure's own elector says why a term ended.
OWN_REASONS = [
    (RootCause.LOCK_STOLEN, "another writer changed the lock"),
    (RootCause.LOCK_STOLEN, "the lock was deleted"),
    (RootCause.PROCESS_STALLED, "the event loop has hung"),
    (RootCause.PROCESS_STALLED, "the process stood still"),
]
_ERRORS = [(symptom, re.compile(pattern)) for symptom, pattern in ERRORS]

SPAN = r"(?P<span>(?:[\d.]{1,20}(?:[mµun]?s|[hm]))+)"
COUNT = r"(?P<count>[+-]?\d{1,12}(?:\.\d+)?)"
TOO_LONG, THROTTLING, REFUSED = " took too long", "hrottling", "Unable to authenticate"
TRACE = "total time: "
# What a Service serves on etcd's ports is an application's store.
NO_MEMBER = (
    r"dial tcp (?![\w.-]*\.svc\b)(?P<server>(?:[\w.-]{1,253}|\[[\da-f:.]{2,45}\]):23(?:79|80)): "
    r"(?:connect: (?:connection refused|no route to host)|i/o timeout)"
)
# Other signals, such as SIGHUP, do not ask a process to end.
SIGNALLED = (
    r"(?i)^(?!.*(?:SIGHUP|SIGUSR|SIGCHLD|SIGPIPE|hangup|reload)).*?"
    r"(?:(?:received|caught|got|due to) (?:[a-z]+ )?(?:SIGTERM|signal|termination)|signal received)"
)
# For each symptom: plain text that the line contains, and the wording. The first match counts.
NEIGHBOURS: dict[Symptom, list[tuple[str, str]]] = {
    RootCause.ETCD_DOWN: [(needle, NO_MEMBER) for needle in (":2379: ", ":2380: ")],
    RootCause.ETCD_FULL: [(needle, FULL) for needle in ("space exceeded", "NOSPACE")],
    RootCause.WEBHOOK: [
        (TRACE, rf"Call \w+ webhook.*?webhook:[\w.-]+.*?Resource=leases.*?total time: {SPAN}")
    ],
    RootCause.ETCD_SLOW: [
        # A list can be slow for its size alone, and an update's trace includes its webhooks.
        (TRACE, rf"GuaranteedUpdate etcd3.*?(?i:lease).*?total time: {SPAN}"),
        (TRACE, rf"Create etcd3.*?total time: {SPAN}"),
        ("Txn call ", rf"Txn call (?:completed|failed).*? {SPAN}(?= \()"),
        ("unary invoker failed", r"retrying of unary invoker failed.*?code = DeadlineExceeded"),
        ("database is locked", r"error in txn: database is locked"),
        ("slow fdatasync", rf"slow fdatasync.*?took\W+{SPAN}"),
        (TOO_LONG, rf"apply request took too long.*?took\W+{SPAN}"),
        (TOO_LONG, rf"took too long \({SPAN}"),
        ("sync duration of ", rf"sync duration of {SPAN}"),
        ("Slow SQL ", rf"Slow SQL .*?\(total time: {SPAN}"),
        (TOO_LONG, r"ReadIndex response took too long"),
        ("waiting for read index response", r"waiting for read index response"),
        ("etcdserver: ", r"etcdserver: (?:request timed out|leader changed|no leader)"),
    ],
    RootCause.CLIENT_THROTTLED: [
        (THROTTLING, rf"Waited for {SPAN} due to client-side throttling"),
        (THROTTLING, rf"Throttling request took {SPAN}"),
        (THROTTLING, rf"before sending request.*?delay\W+{SPAN}.*client-side"),
    ],
    RootCause.API_OVERLOADED: [
        ("resp=429", r"/namespaces/[\w-]+/(?:leases|configmaps|endpoints)/.*resp=429")
    ],
    RootCause.PROCESS_STALLED: [
        ("soft lockup - CPU#", r"soft lockup - CPU#\d+ stuck for (?P<count>\d{1,12})s"),
        ("detected stall", r"rcu_\w+ (?:self-)?detected stall"),
        ("PM: suspend exit", r"PM: suspend exit"),
        ("interrupt took ", r"hrtimer: interrupt took (?P<span>\d{1,20} ns)"),
        ("Long readout interval", r"Long readout interval.*?cs_nsec: (?P<nanos>\d{1,20})"),
    ],
    Hint.EARLY_CREDENTIAL: [(REFUSED, rf"{REFUSED}.*(?: is before |not valid yet|used before)")],
    Hint.BAD_CERTIFICATE: [(REFUSED, rf"{REFUSED}.*x509: ")],
    Hint.BAD_TOKEN: [(REFUSED, rf"{REFUSED}.*token")],
    Hint.CLOCK_STEP: [
        ("System clock was stepped by", rf"System clock was stepped by {COUNT}"),
        ("step time server ", rf"step time server [\w.:-]+ offset {COUNT} s"),
        ("System clock wrong by", rf"System clock wrong by {COUNT}"),
        ("time reset ", rf"time reset {COUNT} s"),
    ],
    Hint.WATCH_CUT: [
        ("client connection lost", r"watch of .*client connection lost"),
        ("Unexpected EOF during watch", r"Unexpected EOF during watch"),
    ],
    Hint.SIGNAL: [
        *((needle, SIGNALLED) for needle in ("SIGTERM", " signal", "Signal received")),
        ("systemd[1]: Stopping ", r"Stopping (?!.*[Kk]ubelet).*(?:Kubernetes|k3s|rke2|kube-)"),
    ],
}
_NEIGHBOURS = [
    (symptom, needle, re.compile(pattern))
    for symptom, wordings in NEIGHBOURS.items()
    for needle, pattern in wordings
]
# A line that has none of these is never parsed. The first two mark a failed request.
NEEDLES = ("connect: ", "x509: ", *dict.fromkeys(needle for _, needle, _ in _NEIGHBOURS))
# A wait of fewer seconds than these, or else 3, is routine on a healthy cluster.
LEAST_WAIT: dict[Symptom, float] = {RootCause.ETCD_SLOW: 1}
# Other servers have paths under /api/v1 too, so the resource must be one of Kubernetes'.
API_REQUEST = re.compile(
    r'https://(?:[^\s/@"]*@)?([^\s/"]+)/(?:apis/[\w.-]+/v\d|api/v1/'
    r"(?:namespaces|nodes|pods|service|endpoints|configmaps|secrets|events|persistentvolume))"
)
# What a process's other requests to the API server can show.
ON_THE_WAY = (RootCause.API_UNREACHABLE, RootCause.CERTIFICATE, RootCause.CLOCK_SKEW)


@dataclass(slots=True)
class Sign:
    """What one line of a neighbour says, and where in the line it says so."""

    symptom: Symptom
    at: int
    seconds: float = 0
    # The address of the API server or of etcd, in a failed request to it.
    server: str = ""


def symptom_of(error: str) -> Symptom | None:
    return next((symptom for symptom, pattern in _ERRORS if pattern.search(error)), None)


def sign_in(line: str) -> Sign | None:
    for symptom, needle, pattern in _NEIGHBOURS:
        if needle in line and (found := pattern.search(line)):
            seconds, server = _seconds(found.groupdict()), found.groupdict().get("server", "")
            routine = {"span", "nanos"} & set(found.groupdict()) and seconds < LEAST_WAIT.get(
                symptom, 3
            )
            return None if routine else Sign(symptom, found.start(), seconds, server)
    request = API_REQUEST.search(line) if THROTTLING not in line else None
    if request and (shown := symptom_of(line)) and shown in ON_THE_WAY:
        return Sign(shown, max(request.start() - 5, 0), server=request[1])
    return None


def _seconds(groups: dict[str, str]) -> float:
    with suppress(ValueError, OverflowError):
        if "span" in groups:
            return float(durationpy.from_str(groups["span"].replace(" ", "")).total_seconds())
        return float(groups.get("count", 0)) + float(groups.get("nanos", 0)) / 1e9
    return 0
