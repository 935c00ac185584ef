"""Reading the small files that describe a cluster and a user."""

import json

from tenure.kube.errors import KubeError
from tenure.text import printable

MAX_FILE_BYTES = 16 * 2**20


def read_bytes(path: str, what: str) -> bytes:
    try:
        with open(path, "rb") as file:
            # A buffer of the full limit costs more than reading a token does.
            data = file.read(2**16)
            if len(data) == 2**16:
                data += file.read(MAX_FILE_BYTES)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise KubeError(printable(f"cannot read the {what} {path}: {cause}")) from None
    if len(data) > MAX_FILE_BYTES:
        raise KubeError(printable(f"the {what} {path} is over 16 MiB; check the path"))
    return data


def read_text(path: str, what: str) -> str:
    return as_text(read_bytes(path, what))


def as_text(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace").strip()
