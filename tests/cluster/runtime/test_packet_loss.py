"""Packets that are really lost. A relay that swallows bytes would still acknowledge them."""

import sys
from pathlib import Path

from support import network
from support.balancer import Balancer
from support.relay import write_kubeconfig
from support.waiting import until

OPERATOR = str(Path(network.__file__).with_name("marking_operator.py"))


def test_keepalive_notices_a_watch_whose_packets_are_lost(tenure_sandbox, fleet, tmp_path):
    with (
        network.Network() as inside,
        Balancer(tenure_sandbox.servers, listener=inside.listener) as balancer,
    ):
        kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", tenure_sandbox, server=balancer.url)
        # With no election, the manager sends no request that could notice the loss for the watch.
        flags = [f"--kubeconfig={kubeconfig}", "--leader-elect=false"]
        manager = fleet.launch([*inside.enter, sys.executable, OPERATOR, fleet.namespace, *flags])
        manager.logs("reconciled kube-root-ca.crt")
        # The first object may have come from the list. This one shows that the watch is open.
        fleet.kubectl("create", "configmap", "before")
        manager.logs("reconciled before")

        lost = list(balancer.connections)
        for connection in lost:
            inside.lose_packets_to(connection.client_port)
        fleet.kubectl("create", "configmap", "after")

        # The limit is below the 70 s of silence after which a watch is reopened in any case.
        until(lambda: "reconciled after" in manager.log, timeout=50)
        assert len(balancer.connections) > len(lost)
        assert manager.stop() == 0
