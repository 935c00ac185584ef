"""Starting, using and stopping one sandbox."""

import http.client
import os
import secrets
import shutil
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Self

from tenure.errors import TenureError
from tenure.sandbox import DEFAULT_VERSION, binaries, state
from tenure.sandbox.commands import Commands, free_urls
from tenure.sandbox.credentials import Credentials
from tenure.text import printable

MAX_MASTERS = 9
START_TIMEOUT = 150
_MANAGER = "controller-manager"


class AlreadyRunning(TenureError):
    def __init__(self, directory: Path, found: state.State) -> None:
        super().__init__(f"a sandbox is running in {directory}; stop it or choose another folder")
        self.found = found


class Sandbox:
    """etcd, `masters` API servers and a controller manager, for the length of a `with` block.

    `directory` must be new, empty or a stopped sandbox's; the default is a temporary one.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        version: str = DEFAULT_VERSION,
        masters: int = 1,
        api_server_flags: Iterable[str] = (),
    ) -> None:
        if not 1 <= masters <= MAX_MASTERS:
            raise TenureError(f"cannot start {masters} masters; choose from 1 to {MAX_MASTERS}")
        self._release = binaries.parse_version(version)
        self._version = version
        self._flags = list(api_server_flags)
        self._temporary = directory is None
        if directory is None:
            directory = Path(tempfile.gettempdir(), f"tenure-sandbox-{secrets.token_hex(6)}")
        self.directory = Path(os.path.realpath(directory))
        self.kubeconfig = self.directory / "kubeconfig"
        self.ca_file = self.directory / "pki" / "ca.crt"
        self._etcd_url, self._etcd_peer_url, *self.servers = free_urls(2 + masters)
        self._credentials = Credentials()
        self._id = secrets.token_hex(8)
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._reaper: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            # Refuse a wrong folder before the download, and a wrong version before any change.
            self._inspect_folder()
            self._commands = Commands(
                binaries.kubernetes(self._version),
                self.directory,
                self._release,
                self._etcd_url,
                self._etcd_peer_url,
            )
            created = not self.directory.exists()
            with state.locked(self.directory):
                self._claim_folder(created)
                self._start()
        except BaseException as error:
            self.__exit__()
            if isinstance(error, OSError):
                raise state.unusable(self.directory, error) from None
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._reaper is None:
            return
        for name in reversed(list(self._children)):
            self._kill(name)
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
        return self._run([self._commands.bin / "kubectl", *args], input)

    def etcdctl(self, *args: str) -> str:
        """Run etcdctl on the store, and return what it printed. Binary values come escaped."""
        return self._run([*self._commands.etcdctl(), *args], None)

    def client_certificate(self, user: str, groups: Iterable[str] = ()) -> tuple[bytes, bytes]:
        """Return a certificate that the API servers accept as `user`, and its key, as PEM."""
        return self._credentials.client_certificate(user, groups)

    def stop_master(self, index: int) -> None:
        """Kill an API server, as a crash would."""
        self._kill(self._master(index))

    def start_master(self, index: int) -> None:
        """Start a stopped API server on its old port, and wait until it is ready."""
        if not self._running(self._master(index)):
            self._spawn_master(index)
        self._await(index, "/readyz", self._master(index))
        # The controller manager uses master-0 alone, and exits when that is gone for long.
        if index == 0 and not self._running(_MANAGER):
            self._spawn(_MANAGER, self._commands.controller_manager())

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
        self.directory.chmod(0o700)
        self._reaper = subprocess.Popen(
            [sys.executable, "-P", "-m", "tenure.sandbox.reaper", self.directory, self._id],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._state = state.State(state.FORMAT, self._id, self._version, self.servers, created)
        self._state.save(self.directory)

    def _start(self) -> None:
        for name in ("bin", "home", "logs"):
            (self.directory / name).mkdir()
        (self.directory / "bin" / "kubectl").symlink_to(self._commands.bin / "kubectl")
        self._credentials.write(self.directory, self.servers)
        self._spawn("etcd", self._commands.etcd())
        for index in range(len(self.servers)):
            self._spawn_master(index)
        for index in range(len(self.servers)):
            self._await(index, "/readyz", self._master(index))
        self._spawn(_MANAGER, self._commands.controller_manager())
        # No pod is admitted before this account exists.
        self._await(0, "/api/v1/namespaces/default/serviceaccounts/default", _MANAGER)
        self._state.ready = True
        self._state.save(self.directory)

    def _master(self, index: int) -> str:
        if index not in range(len(self.servers)):
            raise TenureError(f"there is no master {index}; the last is {len(self.servers) - 1}")
        return f"master-{index}"

    def _environment(self) -> dict[str, str]:
        # Nothing else is inherited: ETCD_* and proxy settings would reconfigure the programs.
        return {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self.directory / "home"),
            "KUBECONFIG": str(self.kubeconfig),
            # With heaps this small, Go's default spends much of their CPU on collecting garbage.
            "GOGC": "300",
        }

    def _spawn_master(self, index: int) -> None:
        command = self._commands.api_server(self.servers[index])
        self._spawn(self._master(index), command + self._flags)

    def _spawn(self, name: str, command: list[str]) -> None:
        # The program waits for a line that is sent once its pid is on record. Wherever we are
        # interrupted, nothing runs that the record does not name.
        with self._log(name).open("ab") as log:
            child = self._children[name] = subprocess.Popen(
                ["/bin/sh", "-c", 'read -r line && exec "$@"', name, *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env=self._environment(),
                start_new_session=True,
            )
        assert child.stdin is not None
        with child.stdin:
            self._state.processes[name] = state.Process.identify(child.pid)
            self._state.save(self.directory)
            child.stdin.write(b"\n")

    def _running(self, name: str) -> bool:
        return name in self._children and self._children[name].poll() is None

    def _kill(self, name: str) -> None:
        if child := self._children.get(name):
            child.kill()
            child.wait()

    def _log(self, name: str) -> Path:
        return self.directory / "logs" / f"{name}.log"

    def _await(self, master: int, path: str, waiting_for: str) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        tls = ssl.create_default_context(cafile=self.ca_file)
        while not self._answers(self.servers[master], path, tls):
            for name in ("etcd", self._master(master), waiting_for):
                if not self._running(name):
                    raise self._failure(name, f"exited with {self._children[name].returncode}")
            if time.monotonic() > deadline:
                raise self._failure(waiting_for, f"is not ready after {START_TIMEOUT} s")
            time.sleep(0.1)

    def _answers(self, server: str, path: str, tls: ssl.SSLContext) -> bool:
        address = server.removeprefix("https://")
        headers = {"Authorization": f"Bearer {self._credentials.admin_token}"}
        with closing(http.client.HTTPSConnection(address, timeout=5, context=tls)) as connection:
            try:
                connection.request("GET", path, headers=headers)
                return connection.getresponse().status == 200
            except (OSError, http.client.HTTPException):
                return False

    def _failure(self, name: str, what: str) -> TenureError:
        # The log is deleted with the folder, so the error carries its end.
        last = self._log(name).read_text(errors="replace").strip().rpartition("\n")[2]
        return TenureError(f"the sandbox's {name} {what}; its log ends: {printable(last[:400])}")

    def _run(self, command: Sequence[str | os.PathLike[str]], input: str | None) -> str:
        result = subprocess.run(
            command,
            input=input or "",
            capture_output=True,
            encoding="utf-8",
            errors="backslashreplace",
            env=self._environment(),
        )
        if result.returncode:
            # The arguments stay out of it: they may hold a token.
            raise TenureError(f"{Path(command[0]).name} failed: {printable(result.stderr.strip())}")
        return result.stdout
