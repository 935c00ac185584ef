"""Fresh certificates, keys, tokens and kubeconfigs for one sandbox."""

import base64
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path

import trustme
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LOOPBACK = ("127.0.0.1", "::1", "localhost")


class Credentials:
    """One sandbox's certificate authority and administrator's token."""

    def __init__(self) -> None:
        self._ca = trustme.CA()
        self.admin_token = secrets.token_urlsafe(32)

    def write(self, directory: Path, servers: Sequence[str], addresses: Iterable[str]) -> None:
        """Write `pki/` and `kubeconfig`. The API servers also answer at `addresses`."""
        # etcd has its own authority: no certificate for the API server may open the store too.
        etcd_ca = trustme.CA()
        serving = self._ca.issue_cert(*LOOPBACK, "kubernetes.default.svc", *addresses)
        for_kubelets = self.client_certificate("kube-apiserver", ["system:masters"])
        etcd = etcd_ca.issue_cert(*LOOPBACK)
        manager_token = secrets.token_urlsafe(32)
        tokens = (
            f"{self.admin_token},admin,admin,system:masters\n"
            f"{manager_token},system:kube-controller-manager,controller-manager\n"
        )
        files = {
            "pki/ca.crt": self._ca.cert_pem.bytes(),
            "pki/apiserver.crt": serving.cert_chain_pems[0].bytes(),
            "pki/apiserver.key": serving.private_key_pem.bytes(),
            "pki/kubelet-client.pem": b"".join(for_kubelets),
            "pki/etcd-ca.crt": etcd_ca.cert_pem.bytes(),
            "pki/etcd.crt": etcd.cert_chain_pems[0].bytes(),
            "pki/etcd.key": etcd.private_key_pem.bytes(),
            "pki/service-account.key": _pem(rsa.generate_private_key(65537, 2048)),
            "pki/tokens.csv": tokens.encode(),
            "pki/controller-manager.kubeconfig": self._kubeconfig(
                servers[:1], "controller-manager", manager_token
            ),
            "pki/admin.kubeconfig": self.admin_kubeconfig(servers),
            "kubeconfig": self.admin_kubeconfig(servers),
        }
        (directory / "pki").mkdir(mode=0o700)
        for name, content in files.items():
            (directory / name).touch(mode=0o600)
            (directory / name).write_bytes(content)

    def admin_kubeconfig(self, servers: Sequence[str]) -> bytes:
        return self._kubeconfig(servers, "admin", self.admin_token)

    def client_certificate(self, user: str, groups: Iterable[str]) -> tuple[bytes, bytes]:
        # Kubernetes reads each organization as a group, and trustme writes exactly one.
        subject = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
        subject.append(x509.NameAttribute(NameOID.COMMON_NAME, user))
        issuer = x509.load_pem_x509_certificate(self._ca.cert_pem.bytes())
        issuer_key = serialization.load_pem_private_key(self._ca.private_key_pem.bytes(), None)
        assert isinstance(issuer_key, ec.EllipticCurvePrivateKey)
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name(subject))
            .issuer_name(issuer.subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(issuer.not_valid_before_utc)
            .not_valid_after(issuer.not_valid_after_utc)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
            .sign(issuer_key, hashes.SHA256())
        )
        return certificate.public_bytes(serialization.Encoding.PEM), _pem(key)

    def _kubeconfig(self, servers: Sequence[str], user: str, token: str) -> bytes:
        ca = base64.b64encode(self._ca.cert_pem.bytes()).decode()
        masters = {f"master-{index}": server for index, server in enumerate(servers)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "master-0",
            "clusters": [
                {"name": name, "cluster": {"server": server, "certificate-authority-data": ca}}
                for name, server in masters.items()
            ],
            "contexts": [
                {"name": name, "context": {"cluster": name, "user": user}} for name in masters
            ],
            "users": [{"name": user, "user": {"token": token}}],
        }
        return yaml.safe_dump(config, sort_keys=False).encode()


def _pem(key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
