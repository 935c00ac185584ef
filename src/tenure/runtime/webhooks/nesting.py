"""JSON that is nested more deeply than Python can decode, which an API server stores gladly."""

import hashlib
import re
import secrets
from itertools import accumulate

import msgspec

from tenure.errors import TenureError

DEEPEST = 200
STEP = {ord("{"): 1, ord("["): 1, ord("}"): -1, ord("]"): -1}
TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]')
_NO_STRUCTURE = bytes(set(range(256)) - {*STEP, ord('"')})


def brackets(text: bytes) -> bytes:
    """The brackets that are outside strings, which show what decoding `text` would cost."""
    bare = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NO_STRUCTURE)
    return re.sub(rb'"[^"]*"?', b"", bare.replace(b'""', b""))


def depth(text: bytes) -> int:
    return max(accumulate(map(STEP.__getitem__, brackets(text))), default=0)


class Folds:
    """Stands a string in for each part of a JSON text that is too deep, and later puts it back."""

    def __init__(self) -> None:
        self._mark = secrets.token_hex(8).encode()
        # Equal parts get the same stand-in, so that what is folded can still be compared.
        self._parts: dict[bytes, bytes] = {}

    def fold(self, text: bytes) -> bytes:
        """Raises `msgspec.DecodeError` if a part that it takes out is not JSON."""
        if depth(text) <= DEEPEST:
            return text
        open_parts, level, done = [bytearray()], 0, 0
        for token in TOKEN.finditer(text):
            step = STEP.get(text[token.start()], 0)
            if step > 0 and level > 0 and level % DEEPEST == 0:
                open_parts[-1] += text[done : token.start()]
                open_parts.append(bytearray())
                done = token.start()
            level += step
            if step < 0 and level > 0 and level % DEEPEST == 0:
                part = bytes(open_parts.pop() + text[done : token.end()])
                msgspec.json.decode(part, type=msgspec.Raw)
                name = b'"%s-%s"' % (self._mark, hashlib.sha256(part).hexdigest().encode())
                open_parts[-1] += name
                self._parts[name] = part
                done = token.end()
        return b"".join([*open_parts, text[done:]])

    def check(self, value: object) -> None:
        """Refuse a value that has a stand-in, which a user's function would take for data."""
        if self._parts and self._mark in msgspec.json.encode(value):
            raise TenureError(f"it is nested too deeply; the limit is about {DEEPEST} levels")

    def unfold(self, text: bytes) -> bytes:
        if not self._parts:
            return text
        stand_in = rb'"%s-\w+"' % self._mark
        return re.sub(stand_in, lambda found: self.unfold(self._parts[found[0]]), text)
