import random
import socket


def free_port():
    """A free loopback port below the range that the kernel hands to outgoing connections."""
    for port in random.SystemRandom().sample(range(10000, 20000), 100):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise OSError("no free port")
