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
    r"\s*(?:\[pod/(?P<pod>[\w.-]{1,253})/(?P<container>[\w.-]{1,253})\] )?"
    rf"(?:(?P<time>{ISO})\s(?:std(?:out|err) [FP] )?)?"
)
KLOG = re.compile(r"\b[IWEF](\d\d)(\d\d) (\d\d):(\d\d):(\d\d(?:\.\d+)?) ")
# How zap, Python, Java and Go's own log package begin a line.
LEADING_TIME = re.compile(
    r"\[?(\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
    r"|\d\.\d+e\+09|\d{10}\.\d+)"
)
PAIR = re.compile(r'(?:^|\s)(\w+)=("(?:[^"\\]|\\.)*+"|\S*)')
TIME_KEYS = ("ts", "time", "timestamp", "@timestamp")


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
    if isinstance(inner := fields.get("log"), str):
        line.message, line.time = inner, line.time or parse_time(fields.get("time"))
        _strip_prefix(line)
        fields = _json(line.message)
    line.fields = fields or _fields(line.message)
    if line.time is None and not fields:
        _read_header(line)
    if line.time is None:
        _set_time(line, next((line.fields[key] for key in TIME_KEYS if key in line.fields), None))
    line.message = line.text("msg", "message") if fields else line.text("msg") or line.message
    return line


def _strip_prefix(line: Line) -> None:
    text = COLOUR.sub("", line.message) if "\x1b" in line.message else line.message
    if prefix := PREFIX.match(text):
        line.message = text[prefix.end() :].strip()
        if prefix["pod"]:
            line.pod, line.container = prefix["pod"], prefix["container"]
        if prefix["time"]:
            line.time = line.time or parse_time(prefix["time"])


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
    elif klog := KLOG.search(line.message, 0, 200):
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
        line.time, line.zone_known = zoned or parse_time(text, assume_utc=True), bool(zoned)
        return
    # The unit may be anything from seconds to nanoseconds, but only one gives a plausible date.
    times = (number / scale for scale in (1, 1e3, 1e6, 1e9))
    line.time = next((t for t in times if EARLIEST.timestamp() < t < LATEST.timestamp()), None)
