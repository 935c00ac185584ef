"""Taking a log line out of its prefixes and its logger's format."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tenure.inspection.sources.logs.years import yearless
from tenure.inspection.times import EARLIEST, LATEST, parse_time

ISO = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)"
COLOUR = re.compile(r"\x1b\[[\d;]*m")
PREFIX = re.compile(
    # A word that is joined to the line's own start is a file's name, a number or a quotation mark.
    rf"[\s>]*(?:[^\s{{]{{0,300}}?(?<=[-:,`'\"])(?=\[pod/|{ISO}\s))?"
    r"(?:\[pod/(?P<pod>[\w.-]{1,253})/(?P<container>[\w.-]{1,253})\] )?"
    rf"(?:(?P<time>{ISO})\s(?:std(?:out|err) [FP] )?)?"
)
MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
CLOCK = (
    rf"(?P<month>{'|'.join(MONTHS)}) +(?P<day>\d\d?) (?P<h>\d\d):(?P<m>\d\d):(?P<s>\d\d(?:\.\d+)?)"
)
# journalctl and syslog, where an ISO time has been taken off already, and dmesg -T.
JOURNAL = re.compile(
    rf"(?:{CLOCK} )?(?P<host>[\w.-]{{1,253}}) (?P<unit>[\w.@/-]{{1,64}})(?P<pid>\[\d+\])?: "
)
# The writer in any other form of a journal's prefix, whatever the time before it looks like.
WRITER = re.compile(r"(?<!\S)(?:(?P<host>[A-Za-z][\w.-]*) )?(?P<unit>[\w.@/-]{1,64})\[\d+\]: ")
DMESG = re.compile(rf"\[\w{{3}} {CLOCK} \d{{4}}\] ")
# stern puts the pod and the container, and perhaps the namespace, before each line.
STERN = re.compile(
    r"(?:[a-z0-9-]{1,63} )?([a-z0-9]+-[a-z0-9.-]{1,250}) ([a-z0-9-]{1,63}) "
    r'(?=[IWEF]\d{4} |time="|\{"|\d{4}-\d\d-\d\dT)'
)
KLOG = re.compile(r"\b[IWEF](\d\d)(\d\d) (\d\d):(\d\d):(\d\d(?:\.\d+)?) ")
# How zap, Python, Java and Go's own log package begin a line.
LEADING_TIME = re.compile(
    r"\[?(\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
    r"|\d\.\d+e\+09|\d{10}\.\d+)"
)
PAIR = re.compile(r'(?:^|\s)(\w+)=("(?:[^"\\]|\\.)*+"|\S*)')
TIME_KEYS = ("ts", "time", "timestamp", "@timestamp")
# Where Docker and the log stores keep a container's line, its pod, its container and its node.
WRAPPED = ("log", "textPayload", "line", "@message", "LogMessage", "MESSAGE")
PODS = (
    *("resource.labels.pod_name", "kubernetes.pod_name", "kubernetes.pod.name", "PodName"),
    *("labels.pod", "fields.pod", "stream.pod"),
)
CONTAINERS = (
    *("resource.labels.container_name", "kubernetes.container_name", "kubernetes.container.name"),
    *("ContainerName", "labels.container", "fields.container", "stream.container"),
)
HOSTS = ("_HOSTNAME", "kubernetes.host", "kubernetes.node.name")


@dataclass(slots=True)
class Line:
    """A log line without its prefixes: the message, structured fields, time and writer."""

    message: str
    fields: dict[str, Any] = field(default_factory=dict)
    time: float | None = None
    year_known: bool = True
    # A time without a zone is read as UTC, which is too unsure to date a capture by.
    zone_known: bool = True
    pod: str | None = None
    container: str | None = None
    host: str | None = None
    # True for a quotation, or the continuation of another line, which may be quoting anything.
    continued: bool = False

    def text(self, *keys: str) -> str:
        """Return the first of these fields that holds text."""
        for key in keys:
            if (value := self.fields.get(key)) and isinstance(value, str):
                return value
        return ""


def unwrap(raw: str) -> Line:
    """Parse a raw line. The outermost time counts, because it has a year and a zone."""
    line = Line(raw)
    _strip_prefix(line)
    fields = _json(line.message)
    fields = _open_entry(line, fields) if fields else fields
    line.fields = fields or _fields(line.message)
    if not fields and not (line.time and line.zone_known):
        _read_header(line)
    if line.time is None or not line.year_known:
        _set_time(line, next((line.fields[key] for key in TIME_KEYS if key in line.fields), None))
    if fields or line.text("msg"):
        line.message = line.text("msg", "message")
        # A logger's own message has no prefix, so words before a header make it a quotation.
        line.continued |= bool(KLOG.search(line.message, 1))
    return line


def _open_entry(line: Line, entry: dict[str, Any]) -> dict[str, Any]:
    """Take the container's own line out of a log store's entry, and return that line's fields."""
    entry = source if isinstance(source := entry.get("_source"), dict) else entry
    line.pod, line.container = (
        _first(entry, PODS) or line.pod,
        _first(entry, CONTAINERS) or line.container,
    )
    line.host = _first(entry, HOSTS) or line.host
    payload, inner = entry.get("jsonPayload"), _first(entry, WRAPPED)
    if "msg" in entry or not (inner or isinstance(payload, dict)):
        # A message that is a whole line, with a header of its own, was wrapped too.
        inner = _first(entry, ("message",))
        if not (
            inner and (inner.startswith('{"') or KLOG.match(inner) or LEADING_TIME.match(inner))
        ):
            return entry
    if line.time is None:
        keys = (*TIME_KEYS, "TimeGenerated", "__REALTIME_TIMESTAMP")
        _set_time(line, next((entry[key] for key in keys if key in entry), None))
    if isinstance(payload, dict):
        return _open_entry(line, payload) if "jsonPayload" not in payload else payload
    line.message = inner or ""
    _strip_prefix(line)
    return _json(line.message)


def _first(entry: dict[str, Any], paths: tuple[str, ...]) -> str | None:
    for path in paths:
        value = entry.get(path)
        if value is None and path.partition(".")[0] in entry:
            value = entry
            for key in path.split("."):
                value = value.get(key) if isinstance(value, dict) else None
        if value and isinstance(value, str):
            return value
    return None


def _strip_prefix(line: Line) -> None:
    text = COLOUR.sub("", line.message) if "\x1b" in line.message else line.message
    if stern := STERN.match(text):
        (line.pod, line.container), text = stern.groups(), text[stern.end() :]
    if prefix := PREFIX.match(text):
        line.message = text[prefix.end() :].strip()
        line.continued = bool(prefix["time"]) and text.startswith(" \t", prefix.end() - 1)
        if prefix["pod"]:
            line.pod, line.container = prefix["pod"], prefix["container"]
        if prefix["time"]:
            line.time = line.time or parse_time(prefix["time"])
    found = JOURNAL.match(line.message) or DMESG.match(line.message)
    parts = found.groupdict() if found else {}
    if found and (parts["month"] or (line.time and (parts["pid"] or parts["unit"] == "kernel"))):
        line.message, line.host = line.message[found.end() :], parts.get("host")
        line.container = parts.get("unit")
        if parts["month"] and line.time is None:
            month, day, hour, minute = (
                MONTHS.index(parts["month"]) + 1,
                *map(int, found.group("day", "h", "m")),
            )
            line.time = yearless(month, day, hour, minute, float(parts["s"]))
            line.year_known = line.zone_known = line.time is None
    elif not text.startswith("{") and (klog := KLOG.search(line.message, 0, 400)) and klog.start():
        _read_any_prefix(line, line.message[: klog.start()])


def _read_any_prefix(line: Line, prefix: str) -> None:
    """Take what can be known from a prefix of no known form, and undo the quoting that it opens."""
    if writer := WRITER.search(prefix):
        line.host, line.container = writer["host"], writer["unit"]
    if line.time is None and (stamp := re.search(ISO, prefix)):
        line.time = parse_time(stamp[0])
    mark, rest = prefix[-1], line.message[len(prefix) :]
    if mark in "`'\"" and mark in rest and not prefix.endswith('="'):
        inner = rest.rpartition(mark)[0] if mark != '"' or rest.count(mark) % 2 else rest
        line.message = prefix + inner.replace(2 * mark, mark)


def _json(text: str) -> dict[str, Any]:
    if text.startswith("{"):
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text, type=dict[str, Any])
    return {}


def _fields(text: str) -> dict[str, Any]:
    """zap's console format ends in a JSON object. klog and logfmt have key=value pairs."""
    if text.endswith("}") and (fields := _json(text[text.find('{"') :])):
        return fields
    if "=" not in text:
        return {}
    return {key: value.replace('\\"', '"').strip('"') for key, value in PAIR.findall(text)}


def _read_header(line: Line) -> None:
    if stamp := LEADING_TIME.match(line.message):
        _set_time(line, stamp[1])
    elif line.time is None and (klog := KLOG.search(line.message, 0, 200)):
        month, day, hour, minute, second = klog.groups()
        line.time = yearless(int(month), int(day), int(hour), int(minute), float(second))
        line.year_known, line.zone_known = line.time is None, False


def _set_time(line: Line, value: object) -> None:
    if value is None:
        return
    text = str(value).replace("/", "-")
    try:
        number = float(text)
    except ValueError:
        zoned = parse_time(text)
        if time := zoned or parse_time(text, assume_utc=True):
            line.time, line.zone_known, line.year_known = time, bool(zoned), True
        return
    # The unit may be anything from seconds to nanoseconds, but only one gives a plausible date.
    times = (number / scale for scale in (1, 1e3, 1e6, 1e9))
    if time := next((t for t in times if EARLIEST.timestamp() < t < LATEST.timestamp()), None):
        line.time, line.zone_known, line.year_known = time, True, True
