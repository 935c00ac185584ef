"""Reading the API server's refusals and warnings."""

import re

import aiohttp
import msgspec

from tenure.kube.errors import ApiError
from tenure.kube.resources import Object
from tenure.log import log

WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')
REMEMBERED, LONGEST_WARNING = 1000, 1000

_warned: dict[str, None] = {}


def api_error(response: aiohttp.ClientResponse, content: bytes) -> ApiError:
    try:
        body = msgspec.json.decode(content, type=Object)
    except (ValueError, msgspec.DecodeError, RecursionError):
        body = {}
    delay = response.headers.get("Retry-After", "")
    return ApiError(
        response.status,
        body if body.get("kind") == "Status" else {},
        float(delay) if delay.isdecimal() else None,
    )


def log_warnings(response: aiohttp.ClientResponse, *, deprecations: bool) -> None:
    """Log each `Warning` header that this process has not logged yet."""
    for header in response.headers.getall("Warning", ()):
        for quoted in WARNING.findall(header):
            text = re.sub(r"\\(.)", r"\1", quoted)[:LONGEST_WARNING]
            if text not in _warned and (deprecations or " is deprecated" not in text):
                if len(_warned) >= REMEMBERED:
                    _warned.pop(next(iter(_warned)), None)
                _warned[text] = None
                log.warning("the API server warns: %s", text)
