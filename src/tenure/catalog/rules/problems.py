"""Why an object cannot go on, and keeping secrets out of the explanation."""

import json
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote, unquote, unquote_plus

from tenure import TenureError
from tenure.text import printable

REDACTED = "<redacted>"
DELETION_BLOCKED = "DeletionBlocked"
LONGEST_MESSAGE = 1000


class Blocked(TenureError):
    """An object cannot go on until something changes. Its Ready condition shows this error."""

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
    """Hide `secrets`, which a broker may quote. Shorten afterwards, so no secret is cut in two."""
    return printable(_hidden(text, secrets)[:LONGEST_MESSAGE])


def redact_url(url: str, secrets: Sequence[str]) -> str:
    """Hide `secrets`, however they are percent-encoded. A URL without any stays as it is."""
    for decode in (str, unquote, unquote_plus):
        if (hidden := _hidden(decode(url), secrets)) != decode(url):
            url = hidden
    return url


def _hidden(text: str, secrets: Iterable[str]) -> str:
    forms = {
        form for s in secrets for form in (s, json.dumps(s)[1:-1], repr(s)[1:-1], quote(s, safe=""))
    }
    # Hiding a value of one or two characters would ruin the message and protect nothing.
    for form in sorted((form for form in forms if len(form) > 2), key=len, reverse=True):
        text = text.replace(form, REDACTED)
    return text
