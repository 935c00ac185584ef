"""Starting a sandbox's hub, and then its nodes."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from tenure.errors import TenureError
from tenure.sandbox import binaries
from tenure.sandbox.credentials import Credentials
from tenure.sandbox.nodes import images, layout, programs, settings
from tenure.sandbox.nodes.running import UID, Nodes, is_root
from tenure.sandbox.processes import Processes

SCRIPTS = Path(__file__).parent
# The folders of the sandbox that its programs use. Not `home`, which root's kubectl uses too.
USED = ("etcd", "nodes", "pki")
# Each node mounts a folder of its own over these.
COVERED = ("/run", "/var/lib", "/var/log")
# kube-proxy has had its nftables mode, by default, since this release.
OLDEST_RELEASE = (1, 31)


class NodeStarter:
    """Finds what `count` nodes need, before anything is changed, and later starts them."""

    def __init__(self, directory: Path, count: int, version: str) -> None:
        if binaries.parse_version(version) < OLDEST_RELEASE:
            raise TenureError("nodes need Kubernetes 1.31 or later; choose another version")
        for path in (directory, binaries.cache_folder()):
            if any(map(path.is_relative_to, COVERED)):
                raise TenureError(
                    f"nodes cannot see {path}; put the sandbox and XDG_CACHE_HOME elsewhere"
                )
        self._directory, self._folder, self._count = directory, directory / "nodes", count
        self._programs = programs.find_on_path()
        self._tools, kubernetes = programs.tools(), binaries.kubernetes(version)
        self._programs |= {name: self._tools / name for name in ("crun", "jq")}
        self._programs |= {name: kubernetes / name for name in ("kubelet", "kube-proxy")}

    def start_hub(
        self, processes: Processes, credentials: Credentials, servers: Sequence[str]
    ) -> None:
        self._write_files(credentials, len(servers))
        addresses = [layout.GATEWAY, *map(layout.master_address, range(len(servers)))]
        namespaces = ["--user", "--map-root-user", "--mount", "--net", "--ipc"]
        command = ["unshare", *namespaces, "sh", self._folder / "hub.sh", self._folder, *addresses]
        processes.spawn(layout.HUB, [*self._shed_root(), *map(str, command)])
        try:
            processes.wait_for((self._folder / "hub-is-ready").exists, layout.HUB)
        except TenureError as error:
            advice = "; nodes need unprivileged user namespaces, which this machine must allow"
            raise TenureError(f"{error}{advice * ('unshare:' in str(error))}") from None
        ports = [server.rpartition(":")[2] for server in servers]
        relay = [sys.executable, "-P", "-m", "tenure.sandbox.nodes.relay"]
        processes.spawn("relay", [*relay, str(processes.pid(layout.HUB)), *ports])

    def start_nodes(self, processes: Processes, nodes: Nodes) -> None:
        namespaces = ["--mount", "--net", "--pid", "--cgroup", "--uts", "--ipc", "--mount-proc"]
        unshare = ["unshare", *namespaces, "--fork", "--kill-child"]
        one_owner = [sys.executable, "-P", "-m", "tenure.sandbox.nodes.one_owner"]
        for index in range(self._count):
            name = layout.node_name(index)
            where = [str(self._folder), name, layout.node_address(index), layout.GATEWAY]
            script = ["sh", f"{self._folder}/node.sh", *where]
            processes.spawn(name, [*one_owner, *nodes.enter(), *unshare, *script])
            processes.wait_for((self._folder / name / "has-namespaces").exists, name)
            peer = ["peer", "name", "eth0", "netns", nodes.first_process(index).pid]
            port = ["name", name, "master", "bridge0", "up"]
            nodes.run(["ip", "link", "add", *port, "type", "veth", *peer])
            nodes.run(["ip", *settings.route(index)])

    def _write_files(self, credentials: Credentials, masters: int) -> None:
        (self._folder / "bin").mkdir(parents=True)
        (self._directory / "etcd").mkdir()
        for name, path in self._programs.items():
            (self._folder / "bin" / name).symlink_to(path)
        for name in ("hub.sh", "node.sh"):
            shutil.copyfile(SCRIPTS / name, self._folder / name)
        shutil.copyfile(SCRIPTS / "runtime.sh", runtime := self._folder / "bin" / "runtime")
        runtime.chmod(0o755)
        images.write_pause(self._folder / "pause.tar")
        for index in range(self._count):
            (own := self._folder / layout.node_name(index)).mkdir()
            plugins = self._tools.parent / "lib" / "cni"
            for name, text in settings.files(self._directory, plugins, index, self._count).items():
                (own / name).write_text(text)
            server = f"https://{layout.master_address(index % masters)}:{layout.API_PORT}"
            (own / "kubeconfig").write_bytes(credentials.admin_kubeconfig([server]))

    def _shed_root(self) -> list[str]:
        """Give our files to the unprivileged user, and return the words that become that user."""
        if not is_root():
            return []
        used = [self._directory / name for name in USED]
        for folder in used:
            for path in (folder, *folder.rglob("*")):
                os.lchown(path, UID, UID)
        needed = [*used, binaries.cache_folder(), *(p.parent for p in self._programs.values())]
        pairs = [str(path) for pair in _out_of_reach(needed) for path in pair]
        script = str(SCRIPTS / "unprivileged.sh")
        return ["unshare", "--mount", "bash", script, str(UID), *pairs, "--"]


def _out_of_reach(folders: Iterable[Path]) -> Iterable[tuple[Path, Path]]:
    """Yield each folder that other users cannot reach, after the first parent that stops them."""
    for folder in (distinct := sorted(set(folders))):
        closed = (each for each in reversed(folder.parents) if not each.stat().st_mode & 0o001)
        if set(folder.parents).isdisjoint(distinct) and (parent := next(closed, None)):
            yield parent, folder
