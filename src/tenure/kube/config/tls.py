"""TLS contexts that accept and refuse the same servers as kubectl."""

import os
import re
import ssl
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tenure.kube.errors import KubeError

# The session that this task's next connection offers to resume. asyncio has no option for it.
resumed_session: ContextVar[ssl.SSLSession | None] = ContextVar("tenure_session", default=None)


class _Context(ssl.SSLContext):
    """A TLS context that can verify a server under another name than its address."""

    server_name = ""

    # Setting the name here covers every route; the SOCKS connector has no option for it.
    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        if self.server_name:
            options["server_hostname"] = self.server_name
        options["session"] = resumed_session.get()
        return super().wrap_bio(*args, **options)


def tls_context(
    *, ca: str, insecure: bool, server_name: str, certificate: str, key: str
) -> ssl.SSLContext:
    """Build a context from PEM text. With no `ca`, it trusts what the system does."""
    # Not create_default_context: since Python 3.13 that is strict about extensions, which
    # many cluster CAs lack.
    context = _Context(ssl.PROTOCOL_TLS_CLIENT)
    context.server_name = server_name
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.hostname_checks_common_name = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts an intermediate as a root
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif ca:
        try:
            context.load_verify_locations(cadata=ca.encode("ascii", "ignore").decode())
        except (ssl.SSLError, ValueError):
            raise KubeError("the certificate authority is not a PEM certificate") from None
    else:
        context.load_default_certs()
    if certificate or key:
        try:
            with _piped(certificate) as certificate_path, _piped(key) as key_path:
                # Without a password, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(certificate_path, key_path, password="")
        except OSError:
            raise KubeError(
                "the client certificate and key are not a matching, unencrypted PEM pair"
            ) from None
    return context


def namesakes(bundle: str) -> list[str]:
    """Return the authorities in `bundle` that share their subject with another.

    A rotated authority keeps its name, such as `CN=kubernetes`. Go tries each authority of a name,
    but OpenSSL tries only one unless the certificates carry key identifiers.
    """
    by_subject = defaultdict(list)
    for pem in re.findall(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", bundle):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=pem.encode("ascii", "ignore").decode())
        for certificate in context.get_ca_certs():
            by_subject[repr(certificate["subject"])].append(pem)
    return [pem for group in by_subject.values() if len(group) > 1 for pem in group]


@contextmanager
def _piped(text: str) -> Iterator[str]:
    """Give `text` a path, since `ssl` loads keys only by path, without putting it on a disk."""
    reader, writer = os.pipe()
    try:
        with open(writer, "wb", buffering=0) as pipe:
            os.set_blocking(writer, False)  # what overflows the pipe fails to load, never hangs
            pipe.write(f"{text}\n".encode())
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
