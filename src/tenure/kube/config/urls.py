"""Checking the addresses in a configuration. A URL can hold a password, so none is quoted."""

from urllib.parse import SplitResult, quote, urlsplit

from tenure.errors import TenureError
from tenure.text import printable


def checked_server(server: str, origin: str) -> str:
    """Return `server` in a form to which an encoded API path can be appended."""
    url = _split(server, "https", "http")
    if url is None or "@" in url.netloc:
        raise TenureError(
            printable(f"the server in {origin} is not valid; it must be https://HOST[:PORT][/PATH]")
        )
    return f"{url.scheme}://{url.netloc}{quote(url.path, safe='/%:@+=,').rstrip('/')}"


def checked_proxy(proxy: str) -> str:
    if not proxy:
        return ""
    url = _split(proxy, "http", "https", "socks5", "socks5h")
    if url is None:
        raise TenureError(
            "the proxy in proxy-url, HTTPS_PROXY or HTTP_PROXY is not valid; "
            "it must be http://, https:// or socks5://, then HOST:PORT"
        )
    return f"{url.scheme}://{url.netloc}"


def _split(text: str, *schemes: str) -> SplitResult | None:
    try:
        url = urlsplit(text.strip())
        valid = url.scheme in schemes and url.hostname and url.port != 0
    except ValueError:
        return None
    return url if valid and url.netloc.isprintable() and " " not in url.netloc else None
