"""Tenure's logger, and the two formats that its commands print."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from tenure.text import printable

log = logging.getLogger("tenure")


def _keep_as_text(record: logging.LogRecord) -> bool:
    """Messages quote the cluster, which must not be able to forge a line or drive a terminal."""
    record.msg, record.args = printable(record.getMessage()), ()
    return True


log.addFilter(_keep_as_text)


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
