"""Starting, using and stopping one sandbox."""

import http.client
import json
import os
import secrets
import shutil
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Self

from tenure.errors import TenureError
from tenure.sandbox import DEFAULT_VERSION, binaries, programs, state
from tenure.sandbox.commands import Commands
from tenure.sandbox.credentials import Credentials
from tenure.sandbox.masters import Master, Member, lay_out
from tenure.sandbox.nodes import layout
from tenure.sandbox.nodes.running import DEFAULT_TAG, Nodes
from tenure.sandbox.nodes.starting import NodeStarter
from tenure.sandbox.processes import Processes

_MANAGER = "controller-manager"


class AlreadyRunning(TenureError):
    """The error for a folder that already holds a live sandbox, whose state is `found`."""

    def __init__(self, directory: Path, found: state.State) -> None:
        super().__init__(f"a sandbox is running in {directory}; stop it or choose another folder")
        self.found = found


class Sandbox:
    """A real Kubernetes control plane on loopback, which runs for the length of a `with` block.

    It consists of etcd, `masters` API servers and a controller manager. With `nodes`, it also has a
    scheduler and that many kubelets, so pods run.
    `directory` must be new, empty or a stopped sandbox's; the default is a temporary one.
    If `KUBEBUILDER_ASSETS` names a folder, its programs are used, and nothing is downloaded.

    ```python
    with Sandbox(masters=3) as sandbox:
        sandbox.freeze_master(0)
        print(sandbox.kubectl("get", "namespaces"))
    ```
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        version: str | None = None,
        masters: int = 1,
        nodes: int = 0,
        api_server_flags: Iterable[str] = (),
    ) -> None:
        if not 0 <= nodes <= layout.MOST_NODES:
            raise TenureError(f"cannot start {nodes} nodes; choose from 0 to {layout.MOST_NODES}")
        self.nodes = [layout.node_name(index) for index in range(nodes)]
        self._masters, self._members = lay_out(masters)
        if version is not None:
            binaries.parse_version(version)
        self._version = version
        # envtest's folder has no kube-controller-manager.
        self.has_controllers = True
        self._flags = list(api_server_flags)
        self._temporary = directory is None
        if directory is None:
            directory = Path(tempfile.gettempdir(), f"tenure-sandbox-{secrets.token_hex(6)}")
        self.directory = Path(os.path.realpath(directory))
        self.kubeconfig = self.directory / "kubeconfig"
        self.ca_file = self.directory / "pki" / "ca.crt"
        self.servers = [master.url for master in self._masters]
        self._credentials = Credentials()
        self._id = secrets.token_hex(8)
        self._state = state.State(state.FORMAT, self._id, "", self.servers, False)
        self._state.has_nodes = bool(nodes)
        self._processes = Processes(self.directory, self._state)
        self._nodes = Nodes(self.directory, self._state)
        self._manager_uses = self._masters[0]
        self._reaper: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            # Refuse a wrong folder before the download, and a wrong version before any change.
            self._inspect_folder()
            count, release = len(self.nodes), self._version or DEFAULT_VERSION
            programs.check_nodes(count)
            starter = NodeStarter(self.directory, count, release) if count else None
            found = programs.find(self._version)
            self._state.version = found.version
            self.has_controllers = found.has(programs.CONTROLLER_MANAGER)
            self._commands = Commands(found, self.directory, self._members, bool(count))
            created = not self.directory.exists()
            with state.locked(self.directory):
                self._claim_folder(created)
                self._start(starter)
        except BaseException as error:
            self.__exit__()
            if isinstance(error, OSError):
                raise state.unusable(self.directory, error) from None
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._reaper is None:
            return
        self._processes.kill_all()
        state.remove(self.directory, only_id=self._id)
        if self._temporary:
            shutil.rmtree(self.directory, ignore_errors=True)
        self.detach()

    def detach(self) -> None:
        """Leave the sandbox running after the `with` block, and after this process."""
        if self._reaper is not None:
            with self._reaper as reaper:
                reaper.kill()
            self._reaper = None

    def kubectl(self, *args: str | os.PathLike[str], input: str | None = None) -> str:
        """Run kubectl as the administrator, and return what it printed."""
        if self._processes.frozen(self._masters[0].name):
            # A --context among the caller's arguments comes later, and so overrides this one.
            args = (f"--context={self._working_master().name}", *args)
        return self._processes.run([self._commands.bin / "kubectl", *args], input)

    def etcdctl(self, *args: str) -> str:
        """Run etcdctl on the store, and return what it printed. Binary values come escaped."""
        return self._etcdctl_on(next(iter(self._working_members()), self._members[0]), *args)

    def client_certificate(self, user: str, groups: Iterable[str] = ()) -> tuple[bytes, bytes]:
        """Return a certificate that the API servers accept as `user`, and its key, as PEM."""
        return self._credentials.client_certificate(user, groups)

    def stop_master(self, index: int) -> None:
        """Kill an API server, as a crash would."""
        self._processes.kill(self._master(index).name)

    def start_master(self, index: int) -> None:
        """Start a stopped API server on its old port, and wait until it is ready."""
        if not self._processes.alive((master := self._master(index)).name):
            self._spawn_api_server(master)
        self.thaw_master(index)

    def freeze_master(self, index: int) -> None:
        """Silence a master's API server, etcd member and node, closing nothing, as a power cut."""
        master = self._master(index)
        self._processes.freeze(*master.processes)
        if self.nodes:
            self._nodes.power(index, on=False)
        if master == self._manager_uses and self._processes.alive(_MANAGER):
            self._move_manager(self._working_master())

    def thaw_master(self, index: int) -> None:
        """Let a frozen master run on. Wait until it is ready, unless etcd still has no quorum."""
        master = self._master(index)
        self._processes.thaw(*master.processes)
        if self.nodes:
            self._nodes.power(index, on=True)
        if not self._processes.alive(master.name):
            return
        if 2 * len(self._working_members()) > len(self._members):
            self._await(master, "/readyz", master.name)
            if self._processes.working(self._masters[0].name):
                self._move_manager(self._masters[0])
        # The controller manager exits when its API server is gone for long.
        if index == 0 and not self._processes.alive(_MANAGER):
            self._restart_manager(master)

    def load(self, archive: str | os.PathLike[str]) -> None:
        """Put the images of an archive, as from `docker save`, on every node."""
        self._nodes.load(Path(archive))

    def load_python(self, code: str | os.PathLike[str] = ".", tag: str = DEFAULT_TAG) -> str:
        """Put an image of this Python environment and `code` on every node. Return its name."""
        return self._nodes.load_python(Path(code), tag)

    def cut_node(self, index: int) -> None:
        """Drop all packets to and from a node and its pods, which run on."""
        self._nodes.cut(index)

    def freeze_node(self, index: int) -> None:
        """Suspend every process of a node, as when a virtual machine is paused."""
        self._nodes.freeze(index)

    def restore_node(self, index: int) -> None:
        """Bring back a node that was cut off or frozen."""
        self._nodes.restore(index)

    def _freeze_api_server(self, index: int) -> None:
        """Silence a master's API server, and leave etcd whole. `thaw_master` undoes it."""
        self._processes.freeze(self._master(index).name)

    def _move_etcd_leader(self, index: int) -> None:
        """Make a master's member the leader of etcd."""
        statuses = {
            member: json.loads(self._etcdctl_on(member, "endpoint", "status", "-wjson"))[0][
                "Status"
            ]
            for member in self._working_members()
        }
        ids = {member: status["header"]["member_id"] for member, status in statuses.items()}
        leader = next(member for member in ids if statuses[member]["leader"] == ids[member])
        self._etcdctl_on(leader, "move-leader", f"{ids[self._members[index]]:x}")

    def _snapshot(self, path: str | os.PathLike[str]) -> None:
        """Save a snapshot of etcd."""
        self.etcdctl("snapshot", "save", os.fspath(path))

    def _restore(self, path: str | os.PathLike[str]) -> None:
        """Stop the control plane, restore every member from a snapshot, and start it again."""
        self._processes.kill_all()
        shutil.rmtree(self.directory / "etcd")
        for member in self._members:
            self._processes.run(self._commands.restore(member, Path(path)))
        self._start_servers()
        self._restart_manager(self._masters[0])

    def _inspect_folder(self) -> state.State | None:
        """Return what a dead sandbox left, if anything. Raise if the folder is not ours to use."""
        found = state.load(self.directory)
        if found is not None:
            if found.ready and len(found.stopped()) < len(found.processes):
                raise AlreadyRunning(self.directory, found)
        elif self.directory.exists():
            # Outside the lock, another start may have written its record since we looked.
            names = os.listdir(self.directory)
            if names and not {state.STATE_FILE, state.DRAFT_FILE}.intersection(names):
                raise TenureError(
                    f"{self.directory} holds files that are no sandbox's; "
                    "choose a new or empty folder"
                )
            if self.directory.stat().st_uid != os.geteuid():
                raise TenureError(f"{self.directory} is another user's; choose a new folder")
        return found

    def _claim_folder(self, created: bool) -> None:
        if dead := self._inspect_folder():
            state.clear(self.directory, dead)
            created = dead.created_folder
        if self.nodes and (self.directory / "nodes").exists():
            raise TenureError(f"{self.directory} has a folder nodes of yours; choose a new folder")
        self.directory.chmod(0o700)
        self._reaper = subprocess.Popen(
            [sys.executable, "-P", "-m", "tenure.sandbox.reaper", self.directory, self._id],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._state.created_folder, self._state.ready = created, False
        self._state.save(self.directory)

    def _start(self, starter: NodeStarter | None) -> None:
        for name in ("bin", "home", "logs"):
            (self.directory / name).mkdir()
        (self.directory / "bin" / "kubectl").symlink_to(self._commands.bin / "kubectl")
        private = [layout.API_SERVICE, *(layout.master_address(m.index) for m in self._masters)]
        self._credentials.write(self.directory, self.servers, private if starter else [])
        if starter:
            starter.start_hub(self._processes, self._credentials, self.servers)
        self._start_servers()
        if self.has_controllers:
            self._spawn(_MANAGER, self._commands.controller_manager())
        if starter:
            self._spawn("scheduler", self._commands.scheduler(self._masters[0]))
            starter.start_nodes(self._processes, self._nodes)
            self._await_nodes()
        self._await(self._masters[0], default := "/api/v1/namespaces/default", "master-0")
        if self.has_controllers:
            # No pod is admitted before this account exists.
            self._await(self._masters[0], f"{default}/serviceaccounts/default", _MANAGER)
        self._state.ready = True
        self._state.save(self.directory)

    def _await_nodes(self) -> None:
        def is_ready(name: str) -> bool:
            query = '{.status.conditions[?(@.type=="Ready")].status}{.spec.taints}'
            found = self.kubectl("get", "node", name, "--ignore-not-found", f"-ojsonpath={query}")
            return found == "True"

        for name in self.nodes:
            self._processes.wait_for(partial(is_ready, name), name)
        masters = self.nodes[: len(self._masters)]
        self.kubectl("label", "node", *masters, "node-role.kubernetes.io/control-plane=")

    def _spawn(self, name: str, command: list[str]) -> None:
        self._processes.spawn(name, self._in_network(command))

    def _in_network(self, command: list[str]) -> list[str]:
        return [*self._nodes.enter(), *command] if self.nodes else command

    def _start_servers(self) -> None:
        for member in self._members:
            self._spawn(member.name, self._commands.etcd(member))
        for master in self._masters:
            self._spawn_api_server(master)
        for master in self._masters:
            self._await(master, "/readyz", master.name)

    def _spawn_api_server(self, master: Master) -> None:
        self._spawn(master.name, self._commands.api_server(master) + self._flags)

    def _move_manager(self, master: Master) -> None:
        if master != self._manager_uses:
            self._restart_manager(master)

    def _restart_manager(self, master: Master) -> None:
        if not self.has_controllers:
            return
        # The only controller manager is killed first, so its successor need not wait out its Lease.
        self._processes.kill(_MANAGER)
        command = self._commands.controller_manager()
        if master == self._masters[0]:
            with suppress(TenureError):
                lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
                self.kubectl("delete", "--raw", f"{lease}/kube-controller-manager")
        else:
            # etcd may be electing a leader now, and deleting the Lease would hold up the caller.
            command += [f"--master={master.url}", "--leader-elect=false"]
        self._spawn(_MANAGER, command)
        if self.nodes:
            self._processes.kill("scheduler")
            self._spawn("scheduler", self._commands.scheduler(master))
        self._manager_uses = master

    def _master(self, index: int) -> Master:
        if index not in range(len(self.servers)):
            raise TenureError(f"there is no master {index}; the last is {len(self.servers) - 1}")
        return self._masters[index]

    def _working_master(self) -> Master:
        """The first master whose API server is neither frozen nor stopped, or else master 0."""
        working = (each for each in self._masters if self._processes.working(each.name))
        return next(working, self._masters[0])

    def _working_members(self) -> list[Member]:
        return [member for member in self._members if self._processes.working(member.name)]

    def _etcdctl_on(self, member: Member, *args: str) -> str:
        if not self._commands.programs.has("etcdctl"):
            raise TenureError(f"{self._commands.bin} has no etcdctl; put one there")
        return self._processes.run(self._in_network([*self._commands.etcdctl(member), *args]))

    def _await(self, master: Master, path: str, waiting_for: str) -> None:
        tls = ssl.create_default_context(cafile=self.ca_file)
        names = [*(member.name for member in master.uses), master.name, waiting_for]
        self._processes.wait_for(partial(self._answers, master.url, path, tls), *names)

    def _answers(self, server: str, path: str, tls: ssl.SSLContext) -> bool:
        address = server.removeprefix("https://")
        headers = {"Authorization": f"Bearer {self._credentials.admin_token}"}
        with closing(http.client.HTTPSConnection(address, timeout=5, context=tls)) as connection:
            try:
                connection.request("GET", path, headers=headers)
                return connection.getresponse().status == 200
            except (OSError, http.client.HTTPException):
                return False
