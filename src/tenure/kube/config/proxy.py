"""Choosing a proxy from the environment, by the rules of Go's net/http."""

import ipaddress
import os
from urllib.parse import urlsplit


def proxy_from_environment(server: str) -> str:
    """Return the URL of the proxy for `server`, or "" to connect directly."""
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    proxy = _variable(f"{url.scheme}_proxy")
    address = _address(host)
    if not proxy or host == "localhost" or (address and address.is_loopback):
        return ""
    if any(_exempts(rule.strip(), host, port) for rule in _variable("no_proxy").lower().split(",")):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def _exempts(rule: str, host: str, port: int) -> bool:
    if rule == "*":
        return True
    address = _address(host)
    if "/" in rule:
        try:
            return address is not None and address in ipaddress.ip_network(rule, strict=False)
        except ValueError:
            return False
    if ":" in rule and not _address(rule):
        rule, _, rule_port = rule.rpartition(":")
        if rule_port not in ("", str(port)):
            return False
    if address:
        return address == _address(rule.strip("[]"))
    if rule.startswith((".", "*.")):
        return host.endswith(rule.removeprefix("*"))
    return bool(rule) and f".{host}".endswith(f".{rule}")
