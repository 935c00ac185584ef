"""The NetworkPolicy that opens a manager's ports, and closes its others."""

from collections.abc import Iterator, Sequence

from tenure.kube.resources import Object
from tenure.manifests.objects import labels, manifest
from tenure.manifests.workload import PEER_PORT, PORT, Program, selector


def network_policy(namespace: str, program: Program, included: Sequence[Object]) -> Object:
    """No selector can name an API server or an unknown Prometheus, so anybody may call those ports.

    Ports go by number, since not every network plugin resolves their names.
    """
    app = program.app
    ports = [PORT, *[program.webhook_port] * program.webhooks]
    opened = [{"port": port, "protocol": "TCP"} for port in ports]
    ingress: list[Object] = [{"ports": [*opened, *_served(app, included)]}]
    if program.peers:
        peers = [{"port": PEER_PORT, "protocol": "UDP"}]
        ingress.append({"from": [{"podSelector": selector(app)}], "ports": peers})
    spec = {"podSelector": selector(app), "policyTypes": ["Ingress"], "ingress": ingress}
    return manifest(app, "networking.k8s.io/v1", "NetworkPolicy", namespace, spec=spec)


def _served(app: str, included: Sequence[Object]) -> Iterator[Object]:
    """The ports of the program's own Services, which have numbers as its container names none."""
    for each in included:
        wanted = each["kind"] == "Service" and each["spec"].get("selector")
        if wanted and labels(app).items() <= wanted.items():
            for port in each["spec"].get("ports") or ():
                if isinstance(target := port.get("targetPort", port["port"]), int):
                    yield {"port": target, "protocol": port.get("protocol", "TCP")}
