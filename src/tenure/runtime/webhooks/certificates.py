"""The webhooks' certificate: one that the replicas make and share in a Secret, or a mounted one."""

import base64
import re
import ssl
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from tenure.errors import TenureError
from tenure.kube.resources import Object

LIFE, RENEW_BEFORE = timedelta(days=365), timedelta(days=120)
# For an API server whose clock is behind this replica's.
BACKDATED = timedelta(days=1)
FILES = ("tls.crt", "tls.key", "ca.crt")
PEM = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


@dataclass(frozen=True, repr=False)
class Certificate:
    """A serving certificate and its key as PEM, with what the API server must trust for it."""

    chain: bytes
    key: bytes
    trusted: bytes

    @classmethod
    def of_secret(cls, secret: Object) -> "Certificate":
        return cls(*(base64.b64decode((secret.get("data") or {}).get(name, "")) for name in FILES))

    @classmethod
    def of_folder(cls, folder: Path) -> "Certificate":
        """Without a `ca.crt`, somebody else keeps the `caBundle`."""
        chain, key, trusted = (folder / name for name in FILES)
        try:
            return cls(
                chain.read_bytes(),
                key.read_bytes(),
                trusted.read_bytes() if trusted.exists() else b"",
            )
        except OSError as error:
            raise TenureError(
                f"cannot read {error.filename}: {error.strerror}; --webhook-cert-dir needs tls.crt "
                "and tls.key"
            ) from None

    @property
    def data(self) -> dict[str, str]:
        contents = zip(FILES, (self.chain, self.key, self.trusted), strict=True)
        return {name: base64.b64encode(content).decode() for name, content in contents}

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        # The ssl module loads a key only from a file.
        with tempfile.NamedTemporaryFile() as file:
            file.write(self.chain + b"\n" + self.key)
            file.flush()
            try:
                context.load_cert_chain(file.name, password="")
            except ssl.SSLError:
                raise TenureError(
                    "the webhooks' tls.crt and tls.key are not a certificate and its key; give "
                    "them as PEM, with no password"
                ) from None
        return context


def successor(old: Certificate | None, host: str, now: datetime) -> Certificate | None:
    """Return the certificate that must replace `old`, or None if that one will do for `host`."""
    hosts, previous = [], b""
    with suppress(ValueError, x509.ExtensionNotFound, TenureError):
        if old and old.context():
            parsed, previous = x509.load_pem_x509_certificate(old.chain), old.chain
            names = parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            hosts = [str(name.value) for name in names]
            if host in hosts and now < parsed.not_valid_after_utc - RENEW_BEFORE:
                return None
    chain, key = _self_signed(list(dict.fromkeys([*hosts, host])), now)
    # The other replicas serve the previous certificate until they next read the Secret.
    return Certificate(chain, key, chain + previous)


def joined(bundle: bytes, own: bytes, *, settled: bool) -> bytes:
    """Return a `caBundle` that trusts `own`, and what other replicas may still or already serve.

    The newest authority comes first. A replica that has long been `settled` on its own drops those
    behind it, and one whose mount lags never drops a newer one.
    """
    listed, mine = (list(dict.fromkeys(PEM.findall(each))) for each in (bundle, own))
    if not mine:
        return bundle
    listed = [each for each in mine if each not in listed] + listed
    last = max(map(listed.index, mine)) if settled else len(listed)
    return b"".join(each + b"\n" for each in listed[: last + 1])


def _self_signed(hosts: Sequence[str], now: datetime) -> tuple[bytes, bytes]:
    key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"webhook-{serial:x}")])
    certificate = (
        x509.CertificateBuilder(
            subject, subject, key.public_key(), serial, now - BACKDATED, now + LIFE
        )
        .add_extension(x509.SubjectAlternativeName(map(_name, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return certificate.public_bytes(pem), private


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
