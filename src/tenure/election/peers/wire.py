"""Messages between liaisons, as signed UDP datagrams. The lock's roster pins each sender's key."""

import base64
import socket
from contextlib import suppress

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from tenure.election.core.liaison import Liaison, Message
from tenure.election.core.record import Peer

SIGNATURE_BYTES, LONGEST_DATAGRAM = 64, 4096


class _Envelope(msgspec.Struct, array_like=True):
    """What is signed. It names the recipient, so that it means nothing to any other replica."""

    sender: str
    recipient: str
    message: Message


_decode = msgspec.msgpack.Decoder(_Envelope).decode


class Wire:
    """One liaison's socket, and a private key that never leaves its process."""

    def __init__(self, holder: str, udp: socket.socket) -> None:
        self._holder, self._udp, self._key = holder, udp, Ed25519PrivateKey.generate()
        self.public_key = base64.b64encode(self._key.public_key().public_bytes_raw()).decode()

    def send(self, peer: Peer, message: Message) -> None:
        signed = msgspec.msgpack.encode(_Envelope(self._holder, peer.holder, message))
        # An address that cannot be used is like one that does not answer. No name is looked up.
        with suppress(OSError, ValueError, OverflowError):
            flags = socket.AI_NUMERICHOST | socket.AI_V4MAPPED
            found = socket.getaddrinfo(peer.host, peer.port, self._udp.family, flags=flags)
            self._udp.sendto(self._key.sign(signed) + signed, found[0][4])

    def receive(self, liaison: Liaison) -> tuple[str, Message] | None:
        """Return the next datagram's sender and message, if a peer of `liaison` has signed it."""
        datagram = self._udp.recv(LONGEST_DATAGRAM)
        signature, signed = datagram[:SIGNATURE_BYTES], datagram[SIGNATURE_BYTES:]
        with suppress(InvalidSignature, ValueError, msgspec.DecodeError, RecursionError):
            envelope = _decode(signed)
            contact = liaison.contacts.get(envelope.sender)
            if contact and envelope.recipient == self._holder:
                key = Ed25519PublicKey.from_public_bytes(base64.b64decode(contact.peer.key))
                key.verify(signature, signed)
                return envelope.sender, envelope.message
        return None
