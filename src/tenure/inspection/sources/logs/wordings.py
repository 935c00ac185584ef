"""The messages that electors log, and what each message means."""

import re
from dataclasses import dataclass

from tenure.inspection.clues import Hint, RootCause, Symptom
from tenure.inspection.evidence import CLEAN_STOP, FORBIDDEN, REFUSED, TIMEOUT, What
from tenure.inspection.sources.logs.envelopes import KLOG, Line
from tenure.inspection.sources.logs.symptoms import OWN_REASONS, symptom_of
from tenure.inspection.sources.shapes import LOCK_KINDS
from tenure.inspection.times import AGE, parse_age

# Every wording below contains one of these. Other lines are never parsed.
NEEDLES = (
    " lease",
    "Lease ",
    "lock ",
    " lock",
    "leader",
    "Leader",
    "stopped leading",
    "] lost master",
    " is led by ",
)

NAME = r"[\w.:-]{0,252}\w"
LOCK = rf"(?P<lock>[\w-]{{0,63}}/{NAME})"
HOLDER = r"(?P<holder>\S{1,300})"
# Tenure's identities may have spaces, but the fields that a logger appends are no part of one.
IDENTITY = r'[^\s"]{1,300}(?:(?: [\w.-]{1,63}){1,5}$)?'
ERROR = r"(?:: (?P<error>.*))?"

# client-go's messages, then Tenure's, then other libraries'. Some of them name no lock.
TEXT = [
    (What.SEEN_LEADING, rf"lock is held by {HOLDER} and has not yet expired(?:: {LOCK})?"),
    (What.RENEWED, rf"successfully renewed lease {LOCK}"),
    (What.CAMPAIGNING, rf"failed to acquire lease {LOCK}"),
    (What.CAMPAIGNING, rf"attempting to acquire leader lease(?: +{LOCK})?"),
    (What.ACQUIRED, rf"successfully acquired lease {LOCK}"),
    (What.STOPPED, rf"failed to renew lease {LOCK}{ERROR}"),
    (What.ERROR, rf"error retrieving (?:resource|lease) lock {LOCK}{ERROR}"),
    (What.ERROR, rf"error initially creating leader election record{ERROR}"),
    (What.ERROR, rf"Failed to (?:update|release) lock\b(?: optimi\w+)?{ERROR}"),
    (What.CAMPAIGNING, rf"lease lock not found: {LOCK}"),
    (What.CAMPAIGNING, rf"lock has expired: {LOCK}"),
    (What.ERROR, rf"lock is (?P<error>marked as 'end of term'): {LOCK}"),
    (What.CAMPAIGNING, rf"campaigning as (?P<identity>.{{1,300}}?) on (?P<kind>\w+) {LOCK}: lease"),
    (What.SEEN_LEADING, rf"(?<!\S){LOCK} is led by (?P<holder>{IDENTITY})"),
    (What.STOPPED, rf" (?P<clean>stopped leading) {LOCK}$"),
    (What.ERROR, rf"cannot use the lock {LOCK}{ERROR}"),
    (What.ACQUIRED, rf"leader election lock obtained: (?P<lock>{NAME})"),
    (What.STOPPED, rf"leader election lock lost: (?P<lock>{NAME})"),
    (What.STOPPED, r"(?i)leader ?(?:election|lease) lost|lost leader ?election"),
    (What.STOPPED, r'\] (?:"?[Ss]topped leading"?|lost master)$'),
    (What.ACQUIRED, r"Became the leader\."),
    (What.RENEWED, rf"leader {HOLDER} has successfully acquired lease"),
]
# The kubelet logs much the same about its heartbeat, so these count only with a `lock` field.
STRUCTURED = [
    (What.SEEN_LEADING, r"Lease is held (?:by )?and has not yet expired"),
    (What.RENEWED, r"Successfully renewed lease"),
    (What.CAMPAIGNING, r"Failed to acquire lease|Attempting to acquire leader lease"),
    (What.CAMPAIGNING, r"Lease lock not found|Lease has expired"),
    (What.ACQUIRED, r"Successfully acquired lease"),
    (What.STOPPED, r"Failed to renew lease"),
    (What.ERROR, r"Error (?:retrieving|initially creating) lease lock"),
    (What.ERROR, r"Failed to (?:update|release) lease"),
    (What.ERROR, r"Lease is (?P<error>marked as 'end of term')"),
]
WITHOUT_FIELD = [(what, re.compile(pattern)) for what, pattern in TEXT]
WITH_FIELD = [(what, re.compile(pattern)) for what, pattern in STRUCTURED] + WITHOUT_FIELD

LOCK_FIELD = re.compile(LOCK)
LOCK_IN_URL = re.compile(rf"/namespaces/([\w-]{{1,63}})/(?:leases|configmaps|endpoints)/({NAME})")
EVENT = re.compile(r"""(?<![^\s'"])([^\s'"]{1,300}) (became leader|stopped leading)""")
# An event's object: as Go prints a reference or a whole object, and as `kubectl get events` does.
GO_FIELD = re.compile(r'\b(Kind|Namespace|Name):\\?"([\w.:-]{1,253})')
GO_TYPE = re.compile(r"&v1\.(Lease|ConfigMap|Endpoints)\{")
EVENT_ROW = re.compile(rf"(?i)LeaderElection\s+(lease|configmap|endpoints)/({NAME})")
# The start of any row of `kubectl get events` or `kubectl events`.
AGED_ROW = re.compile(
    rf"[>\s]*(?:(?P<ns>[a-z0-9-]{{1,63}})\s+)?(?P<age>{AGE})(?: \(x\d+ over {AGE}\))?"
    r"\s+(?:Normal|Warning)\s+(?P<reason>\w+)\s"
)
# Where a line begins to quote another program's words: in a status, an event or a line break.
QUOTING = re.compile(
    r"""\n|\\n|Degraded: |is terminated: |message changed from|\bMessage: ?\\*["\w]"""
    r"""|\\"message\\":|"(?:lastState|terminated)"|Event\(v1\.|"Event occurred\""""
)
# Another logger's level and then its words, so that it only repeats the klog line after them.
OTHER_HEADER = re.compile(r"\b(?:DEBUG|INFO|WARN|WARNING|ERROR)\b.*[A-Za-z]{2} [A-Za-z]{2}")
QUIET_LEVEL = re.compile(r"\b[IW]\d{4} \d\d:|\t(?:INFO|WARN)\t|\[(?:INFO|WARN)")
KINDS = {kind.lower(): plural for kind, plural in LOCK_KINDS.items()}

CAUSES = [
    (FORBIDDEN, re.compile(r"[Ff]orbidden")),
    (REFUSED, re.compile(r"connection refused")),
    # Every client-go URL has ?timeout=, which does not mean that the request timed out.
    (TIMEOUT, re.compile(r"timed out|[Tt]imeout(?!=)|deadline")),
    (CLEAN_STOP, re.compile(r"context canceled|stop sequence was engaged")),
]


@dataclass(slots=True)
class ParsedLine:
    """What one log line reports about an election."""

    what: What
    # `namespace/name`, a bare name, or nothing.
    lock: str = ""
    holder: str | None = None
    kind: str | None = None
    # The identity of the replica that wrote the line, if the line gives it.
    identity: str | None = None
    cause: str | None = None
    error: str = ""
    # True for a stop that may only repeat the elector's earlier "failed to renew".
    echo: bool = False
    afresh: bool = False
    # The wording that was recognised, and what follows it on the line.
    words: str = ""
    rest: str = ""
    # The fields of `ElectionEvent` with these names.
    symptom: Symptom | None = None
    lost: bool = False
    age: float | None = None
    slack: float = 0


def parse_line(line: Line, namespace: str | None = None) -> ParsedLine | None:
    """`namespace` is that of a table of events, if its rows do not give one."""
    row = AGED_ROW.match(line.message)
    if line.continued or (row and row["reason"] != "LeaderElection"):
        return None
    if "LeaderElection" in line.text("reason") or "LeaderElection" in line.message:
        event = EVENT.search(line.text("message")) or EVENT.search(line.message)
        if event and len(KLOG.findall(event.string, 0, event.start())) < 2:
            return _event(event, line, row, namespace)
    named = LOCK_FIELD.fullmatch(line.text("lock"))
    for what, pattern in WITH_FIELD if named else WITHOUT_FIELD:
        if found := pattern.search(line.message):
            if is_quoted(line.message, found.start()):
                return None
            return _parse(what, found, line, named[0] if named else "")
    if "election lost" in (error := line.text("error", "err")) and not KLOG.search(error):
        parsed = ParsedLine(What.STOPPED, cause=_cause(line.message), echo=True, rest=error)
        parsed.lost = not _is_quiet(line)
        return parsed
    return None


def is_quoted(message: str, at: int) -> bool:
    """Whether the words at `at` are those of another program, which this line only repeats."""
    headers = [found.start() for found in KLOG.finditer(message, 0, at)]
    # Whatever else comes first is a prefix, such as grep's, a journal's or a ticket's.
    inner = headers and (len(headers) > 1 or OTHER_HEADER.search(message, 0, headers[0]))
    return bool(inner or QUOTING.search(message, 0, at))


def _is_quiet(line: Line) -> bool:
    """Many programs say "leader election lost" when they are shut down, though not as an error."""
    level = line.text("level", "severity").lower()
    return level.startswith(("info", "warn")) or bool(QUIET_LEVEL.search(line.message, 0, 200))


def _event(
    found: re.Match[str], line: Line, row: re.Match[str] | None, namespace: str | None
) -> ParsedLine:
    what = What.ACQUIRED if found[2] == "became leader" else What.STOPPED
    lock, kind = _object_of(line)
    parsed = ParsedLine(what, lock, found[1], KINDS.get(kind.lower()), echo=True, words=found[0])
    if row and lock:
        parsed.age, parsed.slack = parse_age(row["age"])
        parsed.lock = f"{home}/{lock}" if (home := row["ns"] or namespace) else lock
    return parsed


def _parse(what: What, found: re.Match[str], line: Line, lock: str) -> ParsedLine:
    parts = found.groupdict()
    parsed = ParsedLine(what, parts.get("lock") or lock, kind=parts.get("kind"))
    parsed.holder = parts.get("holder") or line.text("holder")[:300] or None
    parsed.identity = parts.get("identity") or line.text("identity")[:300] or None
    parsed.afresh = found[0].lower().startswith(("attempting to acquire", "campaigning as"))
    end = found.start("error") if parts.get("error") else found.end()
    parsed.words = line.message[found.start() : end].removeprefix("] ")
    parsed.rest = line.message[end:]
    said = (parsed.words + parsed.rest).replace('\\"', '"')
    if (error := line.text("err", "error")) and error not in said:
        parsed.rest += f": {error}"
    if what is What.SEEN_LEADING and not parsed.holder:
        parsed.what = What.CAMPAIGNING
    if what in (What.ERROR, What.STOPPED):
        parsed.echo = what is What.STOPPED and "to renew" not in found[0]
        parsed.error = parts.get("error") or line.text("err", "error")
        parsed.cause = CLEAN_STOP if "clean" in parts else _cause(parsed.error)
        if parsed.echo:
            parsed.cause, parsed.error = parsed.cause or _cause(line.message[: found.start()]), ""
        parsed.symptom = _symptom(what, found[0], parsed.error)
        parsed.lost = what is What.STOPPED and not (parsed.echo and _is_quiet(line))
        if not parsed.lock and (url := LOCK_IN_URL.search(parsed.error)):
            parsed.lock = "/".join(url.groups())
    return parsed


def _object_of(line: Line) -> tuple[str, str]:
    """The lock that an event is about, and its kind."""
    fields = line.fields.get("object")
    if isinstance(fields, dict):
        lock = f"{fields.get('namespace') or ''}/{fields.get('name') or ''}"
        kind = str(fields.get("kind") or line.text("kind"))
    elif isinstance(fields, str):
        lock, kind = fields, line.text("kind")
    elif row := EVENT_ROW.search(line.message):
        return row[2], row[1]
    else:
        # The first value of each field counts, since later owner references have names too.
        # A whole Event begins with its own name, which is not its object's.
        about = line.message.partition("InvolvedObject:")[2] or line.message
        go = dict(
            reversed(
                GO_FIELD.findall(about.partition("}")[0] if "Involved" in line.message else about)
            )
        )
        typed = GO_TYPE.search(line.message)
        lock = f"{go.get('Namespace', '')}/{go.get('Name', '')}"
        kind = typed[1] if typed else go.get("Kind", "")
    return lock if LOCK_FIELD.fullmatch(lock) else "", kind


def _symptom(what: What, wording: str, error: str) -> Symptom | None:
    if wording.startswith("Failed to release"):
        return Hint.RELEASE
    own = next(
        (cause for cause, words in OWN_REASONS if what is What.STOPPED and words in error), None
    )
    said = symptom_of(error)
    return said if isinstance(said, RootCause) else own or said


def _cause(error: str) -> str | None:
    return next((cause for cause, pattern in CAUSES if pattern.search(error)), None)
