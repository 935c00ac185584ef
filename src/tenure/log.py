"""Tenure's logger, and the two formats that its commands print.

Logging must never hold up an election or a shutdown, but a write to a full pipe waits for ever, and
so may a program's own handler. Both are therefore left to threads that do nothing else.
"""

import atexit
import contextvars
import io
import json
import logging
import os
import select
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from tenure.spool import Spool
from tenure.text import printable

log = logging.getLogger("tenure")

ELECTION_THREAD = "tenure"
DROPPED = "%d log lines were dropped, because nothing was reading the log"
# What a queued line, and a queued record, take in memory beside their text.
LINE_BYTES, RECORD_BYTES = 120, 1000
LEVELS = ("debug", "info", "warning", "error")
# Any other attribute of a record came from `extra=`.
STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
# The extras that Tenure's own messages already spell out.
SPELT_OUT = ("lock", "identity", "controller", "object")


class RepeatFilter:
    """Warns once per outage about a failure that a loop meets on every attempt."""

    def __init__(self, warn: Callable[[str], None] = log.warning) -> None:
        self._warn = warn
        self._last: str | None = None

    def warn(self, message: str) -> None:
        """Pass the message on, unless it repeats the previous message."""
        if message != self._last:
            self._last = message
            self._warn(message)

    def recovered(self) -> None:
        """End the outage, so that the same failure is reported if it comes back."""
        self._last = None


class Formatter(logging.Formatter):
    """Writes a log record as one line of text or of JSON."""

    def __init__(self, style: str) -> None:
        super().__init__()
        self._json = style == "json"

    def formatException(self, ei: Any) -> str:
        # Indented, so that no line of an error's message can pass for a line of the log.
        lines = super().formatException(ei).split("\n")
        return "\n".join(f"  {printable(line)}" for line in lines)

    def formatMessage(self, record: logging.LogRecord) -> str:
        if self._json:
            return record.message
        extras = (f" {k}={v}" for k, v in _extras(record).items() if k not in SPELT_OUT)
        return printable(record.message + "".join(extras))

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC)
        time = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        message = super().format(record)
        if not self._json:
            return f"{time} {record.levelname} {message}"
        line = {"ts": time, "level": record.levelname.lower(), "msg": message}
        if record.name != log.name:
            line["logger"] = record.name
        extras = {key: value for key, value in _extras(record).items() if key not in line}
        return json.dumps(line | extras, default=str, skipkeys=True)


def _extras(record: logging.LogRecord) -> dict[str, object]:
    return {key: value for key, value in vars(record).items() if key not in STANDARD}


class _StandardError(logging.Handler):
    """The handler of a command that runs an election. It queues lines for standard error."""

    def __init__(self) -> None:
        super().__init__()
        # The process that called `log_to_stderr`, if any has.
        self.pid = 0
        self.lines: Spool[str] = Spool(self._deliver)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.write(self.format(record) + "\n")
        except Exception:
            self.write(f"cannot format a log line of {record.pathname}:{record.lineno}\n")

    def write(self, text: str) -> None:
        if self.pid == os.getpid():
            self.lines.add(text, len(text) + LINE_BYTES)
        else:
            # A forked worker ends with os._exit, which would lose whatever was still queued.
            self._deliver([text], 0)

    def _deliver(self, lines: list[str], dropped: int) -> None:
        if dropped:
            notice = logging.LogRecord(log.name, logging.WARNING, "", 0, DROPPED, (dropped,), None)
            lines.insert(0, self.format(notice) + "\n")
        stream = sys.stderr
        if sys.__stderr__ is None or stream is not sys.__stderr__:
            print(*lines, sep="", end="", file=stream or io.StringIO(), flush=True)
            return
        # Not through sys.stderr: Python aborts at exit if a waiting thread holds that file's lock.
        data = "".join(lines).encode(stream.encoding, "backslashreplace")
        while data:
            try:
                data = data[os.write(2, data) :]
            except BlockingIOError:  # A supervised command shares the pipe, and can set its mode.
                select.select([], [2], [])


def _run_calls(calls: list[Callable[[], object]], dropped: int) -> None:
    if dropped:
        calls.insert(0, partial(log.warning, DROPPED, dropped))
    for call in calls:
        with suppress(Exception):
            call()


_stderr = _StandardError()
# Calls that may block: those of the program's own handlers, and the last flush of its streams.
_calls: Spool[Callable[[], object]] = Spool(_run_calls)


def _keep_as_text(record: logging.LogRecord) -> bool:
    """Messages quote the cluster, which must not be able to forge a line or drive a terminal."""
    if threading.current_thread() is not _calls.thread:  # There, it has been here already.
        record.msg, record.args = printable(_message(record)), ()
    return True


def _message(record: logging.LogRecord) -> str:
    """Unlike a handler's, a filter's exception reaches the caller, whose work it would fail."""
    try:
        return record.getMessage()
    except Exception as error:
        # The arguments are left out: a mapping may hold secrets that the format never named.
        template = record.msg if isinstance(record.msg, str) else type(record.msg).__name__
        where = f"{record.pathname}:{record.lineno}"
        return f"{template} (cannot format this log line of {where}: {type(error).__name__})"


def _hand_over(record: logging.LogRecord) -> bool:
    """Keep a program's own handlers off the threads that renew and release its locks."""
    logger, thread = logging.getLogger(record.name), threading.current_thread()
    urgent = thread.name == ELECTION_THREAD or (in_command() and thread is not _calls.thread)
    if not urgent or [*logger.handlers, *logging.root.handlers] == [_stderr]:
        return True
    call = partial(contextvars.copy_context().run, logger.handle, record)
    _calls.add(call, len(str(record.msg)) + RECORD_BYTES)
    return False


log.addFilter(_keep_as_text)
log.addFilter(_hand_over)
# An event loop reports a failed callback on its own thread.
logging.getLogger("asyncio").addFilter(_hand_over)


def log_to_stderr(style: str, level: str | None = None) -> None:
    """Set up logging for a command that runs an election. A program's own handlers are kept."""
    _stderr.pid = os.getpid()
    _stderr.setFormatter(Formatter(style))
    logging.basicConfig(handlers=[_stderr], level=logging.INFO)
    logging.captureWarnings(True)
    log.setLevel((level or "info").upper())
    if level:
        logging.root.setLevel(level.upper())
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = lambda *error: _stderr.write("".join(traceback.format_exception(*error)))


def in_command() -> bool:
    """Whether this process has called `log_to_stderr`."""
    return _stderr.pid == os.getpid()


def print_error(line: str) -> None:
    """Write a line to standard error, after all that has been logged."""
    _stderr.write(line + "\n")


def flush_briefly(patience: float = 0.25) -> None:
    """Give what has been logged a moment to be written. Call this before `os._exit`."""
    if _calls.drain(patience):
        _stderr.lines.drain(patience)


@atexit.register
def _flush_while_read() -> bool:
    """Wait for the last lines for as long as they are being read, within a few seconds."""
    return all([_calls.drain(1, rounds=5), _stderr.lines.drain(1, rounds=5)])


def leave_if_unread(status: int) -> None:
    """Flush all output, and end the process here if nobody reads it: Python's exit would hang."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        _calls.add(stream.flush, RECORD_BYTES)
    if not _flush_while_read():
        os._exit(status)
