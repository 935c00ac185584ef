"""Tenure's logger, and the two formats that its commands print."""

import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from tenure.text import printable

log = logging.getLogger("tenure")


def _keep_as_text(record: logging.LogRecord) -> bool:
    """Messages quote the cluster, which must not be able to forge a line or drive a terminal."""
    record.msg, record.args = printable(record.getMessage()), ()
    return True


log.addFilter(_keep_as_text)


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


def flush_briefly() -> None:
    """Write out what has been logged. Call this before `os._exit`."""
    for handler in logging.getLogger().handlers:
        handler.flush()


class Formatter(logging.Formatter):
    def __init__(self, style: str) -> None:
        super().__init__()
        self._json = style == "json"

    def formatException(self, ei: Any) -> str:
        # Indented, so that no line of an error's message can pass for a line of the log.
        lines = super().formatException(ei).split("\n")
        return "\n".join(f"  {printable(line)}" for line in lines)

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC)
        time = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        message = super().format(record)
        if not self._json:
            return f"{time} {record.levelname} {message}"
        fields = {key: vars(record)[key] for key in ("lock", "identity") if key in vars(record)}
        return json.dumps({"ts": time, "level": record.levelname.lower(), "msg": message} | fields)


def log_to_stderr(style: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(style))
    logging.basicConfig(handlers=[handler])
    log.setLevel(logging.INFO)
