"""Why an object cannot go on, and keeping secrets out of the explanation."""

import json
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from tenure.errors import TenureError
from tenure.text import printable

REDACTED = "<redacted>"
LONGEST_MESSAGE = 1000


class Blocked(TenureError):
    """Something must change first. It becomes the Ready condition, and is tried again."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def leaves(value: object) -> Iterator[str]:
    """The strings and numbers in a JSON value."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def redact(text: str, secrets: Iterable[str]) -> str:
    """A broker may quote what it was sent. Text that is cut short is cut after this."""
    forms = {
        form for s in secrets for form in (s, json.dumps(s)[1:-1], repr(s)[1:-1], quote(s, safe=""))
    }
    # One or two characters would blot out the message, and give away nothing.
    for form in sorted((form for form in forms if len(form) > 2), key=len, reverse=True):
        text = text.replace(form, REDACTED)
    return printable(text[:LONGEST_MESSAGE])
