"""Starting, freezing and killing the programs of one sandbox."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tenure.errors import TenureError
from tenure.sandbox import state
from tenure.text import printable

START_TIMEOUT = 150


class Processes:
    """A sandbox's child processes, by name. Each is in the state file before it runs."""

    def __init__(self, directory: Path, record: state.State) -> None:
        self._directory = directory
        self._record = record
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def spawn(self, name: str, command: list[str]) -> None:
        # The program waits for a line that is sent once its pid is on record. Wherever we are
        # interrupted, nothing runs that the record does not name.
        with self._log(name).open("ab") as log:
            child = self._children[name] = subprocess.Popen(
                ["/bin/sh", "-c", 'read -r line && exec "$@"', name, *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self._directory,
                env=self._environment(),
                start_new_session=True,
            )
        assert child.stdin is not None
        with child.stdin:
            self._record.processes[name] = state.Process.identify(child.pid)
            self._record.save(self._directory)
            child.stdin.write(b"\n")

    def run(self, command: Sequence[str | os.PathLike[str]], input: str | None = None) -> str:
        """Run a command to its end, and return what it printed."""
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

    def pid(self, name: str) -> int:
        return self._children[name].pid

    def alive(self, name: str) -> bool:
        return name in self._children and self._children[name].poll() is None

    def frozen(self, name: str) -> bool:
        return self.alive(name) and self._record.processes[name].frozen()

    def working(self, name: str) -> bool:
        return self.alive(name) and not self.frozen(name)

    def freeze(self, *names: str) -> None:
        """Suspend the processes together, and return once all their threads have stopped."""
        children = [self._children[name] for name in names if self.working(name)]
        for child in children:
            os.kill(child.pid, signal.SIGSTOP)
        for child in children:
            os.waitpid(child.pid, os.WUNTRACED)

    def thaw(self, *names: str) -> None:
        for name in names:
            self._children[name].send_signal(signal.SIGCONT)

    def kill(self, *names: str) -> None:
        for name in names:
            if child := self._children.get(name):
                if recorded := self._record.processes.get(name):
                    recorded.kill()
                child.kill()
                child.wait()

    def kill_all(self) -> None:
        self.kill(*reversed(self._children))

    def wait_for(self, condition: Callable[[], bool], *names: str) -> None:
        """Wait until the last of the programs is ready. Raise if any of them exits meanwhile."""
        deadline = time.monotonic() + START_TIMEOUT
        while not condition():
            for name in names:
                if not self.alive(name):
                    raise self._failure(name, f"exited with {self._children[name].returncode}")
            if time.monotonic() > deadline:
                raise self._failure(names[-1], f"is not ready after {START_TIMEOUT} s")
            time.sleep(0.1)

    def _failure(self, name: str, what: str) -> TenureError:
        # The log is deleted with the folder, so the error carries its end.
        last = self._log(name).read_text(errors="replace").strip().rpartition("\n")[2]
        return TenureError(f"the sandbox's {name} {what}; its log ends: {printable(last[:400])}")

    def _log(self, name: str) -> Path:
        return self._directory / "logs" / f"{name}.log"

    def _environment(self) -> dict[str, str]:
        # Nothing else is inherited: ETCD_* and proxy settings would reconfigure the programs.
        return {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self._directory / "home"),
            "KUBECONFIG": str(self._directory / "kubeconfig"),
            # With heaps this small, Go's default spends much of their CPU on collecting garbage.
            "GOGC": "300",
        }
