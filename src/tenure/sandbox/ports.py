"""Free ports for a sandbox's servers."""

import random
import socket

from tenure.errors import TenureError


def free_urls(count: int) -> list[str]:
    """Return loopback URLs on free ports.

    They lie below Linux's ephemeral range, so that no outgoing connection takes the port of a
    server while it is stopped.
    """
    urls = []
    for port in random.SystemRandom().sample(range(10300, 30000), 1000):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        urls.append(f"https://127.0.0.1:{port}")
        if len(urls) == count:
            return urls
    raise TenureError("no free port on 127.0.0.1; check that the loopback interface is up")
