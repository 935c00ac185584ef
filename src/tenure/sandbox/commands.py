"""The command line of each program, for each Kubernetes release."""

import random
import socket
from dataclasses import dataclass
from pathlib import Path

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


@dataclass(frozen=True)
class Commands:
    bin: Path
    directory: Path
    release: tuple[int, ...]
    etcd_url: str
    etcd_peer_url: str

    @property
    def _pki(self) -> Path:
        return self.directory / "pki"

    def etcd(self) -> list[str]:
        command = [
            f"{self.bin}/etcd",
            "--name=sandbox",
            "--logger=zap",
            f"--data-dir={self.directory}/etcd",
            # The data dies with the sandbox, and a busy disk would stall every lease renewal.
            "--unsafe-no-fsync",
            "--enable-grpc-gateway=false",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={self.etcd_peer_url}",
            f"--initial-advertise-peer-urls={self.etcd_peer_url}",
            f"--initial-cluster=sandbox={self.etcd_peer_url}",
        ]
        # The peer port serves the data too.
        for port in ("", "peer-"):
            command += [
                f"--{port}client-cert-auth",
                f"--{port}trusted-ca-file={self._pki}/etcd-ca.crt",
                f"--{port}cert-file={self._pki}/etcd.crt",
                f"--{port}key-file={self._pki}/etcd.key",
            ]
        return command

    def etcdctl(self) -> list[str]:
        return [
            f"{self.bin}/etcdctl",
            f"--endpoints={self.etcd_url}",
            f"--cacert={self._pki}/etcd-ca.crt",
            f"--cert={self._pki}/etcd.crt",
            f"--key={self._pki}/etcd.key",
        ]

    def api_server(self, url: str) -> list[str]:
        command = [
            f"{self.bin}/kube-apiserver",
            f"--etcd-servers={self.etcd_url}",
            f"--etcd-cafile={self._pki}/etcd-ca.crt",
            f"--etcd-certfile={self._pki}/etcd.crt",
            f"--etcd-keyfile={self._pki}/etcd.key",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={url.rpartition(':')[2]}",
            f"--tls-cert-file={self._pki}/apiserver.crt",
            f"--tls-private-key-file={self._pki}/apiserver.key",
            f"--client-ca-file={self._pki}/ca.crt",
            f"--token-auth-file={self._pki}/tokens.csv",
            f"--service-account-key-file={self._pki}/service-account.key",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            # Endpoints may not hold a loopback address.
            "--endpoint-reconciler-type=none",
            # The server dials the Services of webhooks and APIServices: keep that on this machine.
            "--service-cluster-ip-range=127.77.0.0/16",
        ]
        if self.release < (1, 20):
            command.append("--insecure-port=0")
        else:
            command += [
                f"--service-account-signing-key-file={self._pki}/service-account.key",
                "--service-account-issuer=https://kubernetes.default.svc",
            ]
        if self.release >= (1, 27):
            # Streamed lists need progress notifications that this etcd is too old for.
            command.append("--feature-gates=WatchList=false")
        return command

    def controller_manager(self) -> list[str]:
        # With no kubelet, these would take every node for dead and remove its pods.
        controllers = "*,-nodelifecycle,-podgc"
        if self.release >= (1, 29):
            controllers += ",-taint-eviction-controller"
        command = [
            f"{self.bin}/kube-controller-manager",
            f"--kubeconfig={self._pki}/controller-manager.kubeconfig",
            f"--controllers={controllers}",
            "--secure-port=0",
            "--use-service-account-credentials",
            f"--service-account-private-key-file={self._pki}/service-account.key",
            f"--root-ca-file={self._pki}/ca.crt",
            # It creates this folder, by default under /usr.
            f"--flex-volume-plugin-dir={self.directory}/home/volume-plugins",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            # OpenShift's timings, which outlast a restart of the API server.
            "--leader-elect-lease-duration=137s",
            "--leader-elect-renew-deadline=107s",
            "--leader-elect-retry-period=26s",
        ]
        if self.release < (1, 22):
            command.append("--port=0")
        if self.release >= (1, 30):
            command.append("--feature-gates=WatchListClient=false")
        return command
