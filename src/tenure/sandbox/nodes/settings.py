"""A node's configuration files. Each setting is one that a kubelet without privileges needs."""

import json
from pathlib import Path

from tenure.sandbox.nodes import layout

PAUSE = "localhost/pause:1"


def files(directory: Path, plugins: Path, index: int, count: int) -> dict[str, str]:
    """Return the content of each file in the folder of node `index`."""
    folder = directory / "nodes"
    own = folder / layout.node_name(index)
    routes = (route(other) for other in range(count) if other != index)
    ipam = {
        "type": "host-local",
        "subnet": layout.pod_subnet(index),
        "routes": [{"dst": "0.0.0.0/0"}],
    }
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]}
    return {
        "containerd.toml": _containerd(plugins, own, folder / "bin" / "runtime"),
        "kubelet.yaml": json.dumps(_kubelet(own, directory / "pki" / "ca.crt")),
        "pods.conflist": json.dumps(network),
        "resolv": "",
        "routes": "".join(f"{' '.join(each)}\n" for each in routes),
    }


def route(index: int) -> list[str]:
    """Return the arguments of `ip` that lead to a node's pods."""
    return ["route", "add", layout.pod_subnet(index), "via", layout.node_address(index)]


def _containerd(plugins: Path, own: Path, runtime: Path) -> str:
    def text(path: Path) -> str:
        return json.dumps(str(path), ensure_ascii=False)

    return f"""version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
disable_apparmor = true
disable_cgroup = true
restrict_oom_score_adj = true
cni.bin_dir = {text(plugins)}
cni.conf_dir = {text(own)}
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.BinaryName = {text(runtime)}
"""


def _kubelet(own: Path, authority: Path) -> dict[str, object]:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "authentication": {"x509": {"clientCAFile": str(authority)}},
        # The kubelet may not change the kernel's settings, or make cgroups.
        "featureGates": {"KubeletInUserNamespace": True},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "makeIPTablesUtilChains": False,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "resolvConf": str(own / "resolv"),
        # The host's swap, memory and disk are not the node's. A removed image could not be pulled.
        "failSwapOn": False,
        "localStorageCapacityIsolation": False,
        "evictionHard": {"memory.available": "0%"},
        "imageGCHighThresholdPercent": 100,
    }
