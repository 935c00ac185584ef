"""The command line of each program, for each Kubernetes release."""

from dataclasses import dataclass
from pathlib import Path

from tenure.sandbox.binaries import parse_version
from tenure.sandbox.masters import Master, Member
from tenure.sandbox.nodes import layout
from tenure.sandbox.programs import CONTROLLER_MANAGER, Programs


@dataclass(frozen=True)
class Commands:
    """The command lines of one sandbox's programs."""

    programs: Programs
    directory: Path
    members: tuple[Member, ...]
    has_nodes: bool = False

    @property
    def bin(self) -> Path:
        return self.programs.folder

    @property
    def release(self) -> tuple[int, ...]:
        return parse_version(self.programs.version)

    @property
    def _pki(self) -> Path:
        return self.directory / "pki"

    def _membership(self, member: Member) -> list[str]:
        cluster = ",".join(f"{each.name}={each.peer_url}" for each in self.members)
        return [
            f"--name={member.name}",
            f"--data-dir={self.directory}/etcd/{member.name}",
            f"--initial-advertise-peer-urls={member.peer_url}",
            f"--initial-cluster={cluster}",
        ]

    def etcd(self, member: Member) -> list[str]:
        command = [
            f"{self.bin}/etcd",
            *self._membership(member),
            "--logger=zap",
            # The data dies with the sandbox, and a busy disk would stall every lease renewal.
            "--unsafe-no-fsync",
            "--enable-grpc-gateway=false",
            # The default from etcd 3.5 on: a member that comes back does not depose the leader.
            "--pre-vote",
            f"--listen-client-urls={member.url}",
            f"--advertise-client-urls={member.url}",
            f"--listen-peer-urls={member.peer_url}",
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

    def etcdctl(self, member: Member) -> list[str]:
        return [
            f"{self.bin}/etcdctl",
            f"--endpoints={member.url}",
            f"--cacert={self._pki}/etcd-ca.crt",
            f"--cert={self._pki}/etcd.crt",
            f"--key={self._pki}/etcd.key",
        ]

    def restore(self, member: Member, snapshot: Path) -> list[str]:
        return [
            *self.etcdctl(member),
            "snapshot",
            "restore",
            str(snapshot),
            *self._membership(member),
        ]

    def api_server(self, master: Master) -> list[str]:
        command = [
            f"{self.bin}/kube-apiserver",
            f"--etcd-servers={','.join(member.url for member in master.uses)}",
            f"--etcd-cafile={self._pki}/etcd-ca.crt",
            f"--etcd-certfile={self._pki}/etcd.crt",
            f"--etcd-keyfile={self._pki}/etcd.key",
            *self._network(master),
            f"--tls-cert-file={self._pki}/apiserver.crt",
            f"--tls-private-key-file={self._pki}/apiserver.key",
            f"--client-ca-file={self._pki}/ca.crt",
            f"--token-auth-file={self._pki}/tokens.csv",
            f"--service-account-key-file={self._pki}/service-account.key",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
        ]
        if self.release < (1, 20):
            command.append("--insecure-port=0")
        else:
            command += [
                f"--service-account-signing-key-file={self._pki}/service-account.key",
                "--service-account-issuer=https://kubernetes.default.svc",
            ]
        if self.release >= (1, 27) and not self.programs.can_stream_lists:
            command.append("--feature-gates=WatchList=false")
        if not self.programs.has(CONTROLLER_MANAGER):
            # Nobody would make the account `default`, without which this plugin refuses pods.
            command.append("--disable-admission-plugins=ServiceAccount")
        return command

    def _network(self, master: Master) -> list[str]:
        if self.has_nodes:
            return [
                f"--bind-address={layout.master_address(master.index)}",
                f"--advertise-address={layout.master_address(master.index)}",
                f"--secure-port={layout.API_PORT}",
                f"--service-cluster-ip-range={layout.SERVICES}",
                # The hub has routes to pods, but no kube-proxy and no names for the nodes.
                "--enable-aggregator-routing",
                "--kubelet-preferred-address-types=InternalIP",
                f"--kubelet-client-certificate={self._pki}/kubelet-client.pem",
                f"--kubelet-client-key={self._pki}/kubelet-client.pem",
            ]
        return [
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={master.url.rpartition(':')[2]}",
            # Endpoints may not hold a loopback address.
            "--endpoint-reconciler-type=none",
            # The server dials the Services of webhooks and APIServices: keep that on this machine.
            "--service-cluster-ip-range=127.77.0.0/16",
        ]

    def scheduler(self, master: Master) -> list[str]:
        return [
            f"{self.bin}/kube-scheduler",
            f"--kubeconfig={self._pki}/admin.kubeconfig",
            f"--master={master.url}",
            "--secure-port=0",
            "--leader-elect=false",
        ]

    def controller_manager(self) -> list[str]:
        # With no kubelet, these would take every node for dead and remove its pods.
        controllers = "*,-nodelifecycle,-podgc"
        if self.release >= (1, 29):
            controllers += ",-taint-eviction-controller"
        writable = "nodes" if self.has_nodes else "home"
        command = [
            f"{self.bin}/{CONTROLLER_MANAGER}",
            f"--kubeconfig={self._pki}/controller-manager.kubeconfig",
            f"--controllers={'*' if self.has_nodes else controllers}",
            "--secure-port=0",
            "--use-service-account-credentials",
            f"--service-account-private-key-file={self._pki}/service-account.key",
            f"--root-ca-file={self._pki}/ca.crt",
            # It creates this folder, by default under /usr.
            f"--flex-volume-plugin-dir={self.directory}/{writable}/volume-plugins",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            # OpenShift's timings, which outlast a restart of the API server.
            "--leader-elect-lease-duration=137s",
            "--leader-elect-renew-deadline=107s",
            "--leader-elect-retry-period=26s",
        ]
        if self.release < (1, 22):
            command.append("--port=0")
        if self.release >= (1, 30) and not self.programs.can_stream_lists:
            command.append("--feature-gates=WatchListClient=false")
        return command
