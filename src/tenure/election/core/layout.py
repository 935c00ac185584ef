"""How a sharded manager divides its objects. The hash and the names are stored formats."""

import re
from hashlib import blake2b

from tenure.errors import TenureError

MOST_SHARDS = 64
# The reason of a replica's event that another layout keeps it out, and the seconds between repeats.
OTHER_LAYOUT, REMINDER = "WaitingForLayout", 300
LAYOUT = re.compile(r"([0-9]{1,4})-shards-[a-z0-9]+")
BUCKET = re.compile(r"(.+)\.bucket-(0|[1-9][0-9]{0,3})")


def check_shards(shards: object) -> int:
    """Read a number of buckets, from a flag or from code. One means no sharding."""
    if not re.fullmatch("[0-9]{1,3}", str(shards)) or not 1 <= int(str(shards)) <= MOST_SHARDS:
        raise TenureError(
            f"cannot have {str(shards)[:20]!r} shards; give 2 to {MOST_SHARDS}, such as 12, or 1 "
            "for no sharding"
        )
    return int(str(shards))


def bucket_of(key: str, shards: int) -> int:
    """The bucket of a `namespace/name`. A namesake follows its predecessor, so it is not by uid."""
    if shards == 1:
        return 0
    return int.from_bytes(blake2b(key.encode(), digest_size=8).digest()) % shards


def bucket_name(lock: str, bucket: int) -> str:
    return f"{lock}.bucket-{bucket}"


def layout_name(shards: int) -> str:
    """The holder of a lock that all the replicas with this many buckets hold together."""
    return f"{shards}-shards-blake2b"


def shards_of(holder: str) -> int:
    """How many buckets a lock's holder has. One replica alone has one."""
    return int(match[1]) if (match := LAYOUT.fullmatch(holder)) else 1


def describe_shards(shards: int) -> str:
    return "no shards" if shards == 1 else f"{shards} shards"
