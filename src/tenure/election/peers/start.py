"""What a liaison's process is told when it starts."""

from msgspec import Struct

LONGEST_LINE = 2**16


class Start(Struct, frozen=True):
    """Whom the liaison speaks for, and the descriptors that it inherits."""

    holder: str
    lock: str
    replica: int
    lethal: bool
    udp: int
    channel: int
    memory: int
