"""Patterns for the strings that stand for other types.

The API server's formats do not agree with what the libraries read. Its `duration` is Go's, its
`byte` cannot be empty, and its `date-time` and `uuid` are looser.
"""

import math

from tenure.kube.resources import Object

_YEAR = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_HOUR = r"([01]\d|2[0-3]):[0-5]\d"
_ZONE = rf"(Z|[-+]{_HOUR})"
_SECONDS = r"\d{1,9}(\.\d{1,9})?S"
_CLOCK = rf"T(\d{{1,5}}H(\d{{1,7}}M)?({_SECONDS})?|\d{{1,7}}M({_SECONDS})?|{_SECONDS})"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"

DATE = rf"^{_YEAR}-\d\d-\d\d$"
DECIMAL = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,6})?$"
IPV4 = rf"^({_OCTET}\.){{3}}{_OCTET}$"


def duration(calendar: str = r"\d{1,6}D") -> str:
    """An ISO 8601 duration, such as PT5M, in which `calendar` matches the part before the T."""
    return rf"^-?P({calendar}({_CLOCK})?|{_CLOCK})$"


def time(zoned: bool | None) -> str:
    """`zoned` says whether there is a time zone, or is None if either will do."""
    zone = {True: _ZONE, False: "", None: f"{_ZONE}?"}[zoned]
    return rf"^{_HOUR}:[0-5]\d(\.\d{{1,9}})?{zone}$"


def moment(zoned: bool | None) -> str:
    # With a zone there is also the format date-time, which knows the calendar.
    date = DATE[1:-1] if zoned else rf"({_YEAR}-{_DAY}|(\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
    return f"^{date}T{time(zoned)[1:]}"


def uuid(version: int | None = None) -> str:
    third, fourth = (str(version), "[89abAB]") if version else ("x", "x")
    return f"^x{{8}}-x{{4}}-{third}x{{3}}-{fourth}x{{3}}-x{{12}}$".replace("x", "[0-9a-fA-F]")


def base64(least: int | None = None, most: int | None = None) -> Object:
    """The keywords for `least` to `most` bytes. Four characters hold one to three of them."""
    pattern = "^(x{4})*(x{2}==|x{3}=)?$".replace("x", "[A-Za-z0-9+/]")
    bounds = []
    if least and (end := {2: "[^=]=?$", 0: "[^=]$"}.get(least % 3)):
        bounds.append({"anyOf": [{"minLength": 4 * math.ceil(least / 3) + 1}, {"pattern": end}]})
    if most and (end := {1: "==$", 2: "=$"}.get(most % 3)):
        bounds.append({"anyOf": [{"maxLength": 4 * (most // 3)}, {"pattern": end}]})
    return {"pattern": pattern, **({"allOf": bounds} if bounds else {})}
