"""A sandbox's folder, and the record in it that lets another process find and end the sandbox."""

import fcntl
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import psutil

from tenure.errors import TenureError

FORMAT = 1
STATE_FILE = "tenure-sandbox.json"
DRAFT_FILE = f"{STATE_FILE}.new"
_FOLDERS = ("bin", "etcd", "home", "logs", "pki")


class Process(msgspec.Struct):
    """A process, identified by its pid and its start time because pids are used again."""

    pid: int
    started: float

    @classmethod
    def identify(cls, pid: int) -> "Process":
        # Setting the clock must not change it. Linux counts from boot, and macOS keeps the date.
        origin = psutil.boot_time() if psutil.LINUX else 0
        return cls(pid, round(psutil.Process(pid).create_time() - origin, 2))

    def running(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            # The main thread turns zombie while the others may still hold files and ports.
            ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
            return not ended and self == self.identify(self.pid)
        except psutil.Error:
            return False

    def frozen(self) -> bool:
        try:
            family = [psutil.Process(self.pid), *self.children()] if self.running() else []
            return any(each.status() == psutil.STATUS_STOPPED for each in family)
        except psutil.Error:
            return False

    def children(self) -> list[psutil.Process]:
        try:
            return psutil.Process(self.pid).children() if self.running() else []
        except psutil.Error:
            return []

    def kill(self) -> None:
        # The child of a node's process ends last of all that run on the node.
        for child in self.children():
            with suppress(psutil.Error):
                self.identify(child.pid).kill()
        while self.running():
            with suppress(psutil.NoSuchProcess):
                psutil.Process(self.pid).kill()
            time.sleep(0.01)


class _Header(msgspec.Struct):
    """The field that every format of the state file has, which is read before the others."""

    format: int


class State(_Header):
    """The content of the state file: a sandbox's identity, addresses and processes."""

    id: str
    version: str
    servers: list[str]
    created_folder: bool
    ready: bool = False
    processes: dict[str, Process] = {}
    has_nodes: bool = False

    def stopped(self) -> list[str]:
        return [name for name, process in self.processes.items() if not process.running()]

    def save(self, directory: Path) -> None:
        draft = directory / DRAFT_FILE
        draft.write_bytes(msgspec.json.encode(self))
        draft.replace(directory / STATE_FILE)


def load(directory: Path) -> State | None:
    """Return the state of the sandbox in `directory`, or None if it holds none."""
    path = directory / STATE_FILE
    try:
        if path.stat().st_uid != os.geteuid():
            raise TenureError(
                f"the sandbox in {directory} is another user's; choose another folder"
            )
        content = path.read_bytes()
        if (found := msgspec.json.decode(content, type=_Header).format) != FORMAT:
            raise TenureError(f"{path} has format {found}; use the Tenure release that wrote it")
        return msgspec.json.decode(content, type=State)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise unusable(directory, error) from None
    except msgspec.DecodeError as error:
        raise TenureError(
            f"{path} is damaged ({error}); end the sandbox's processes and delete its folder"
        ) from None


def unusable(directory: Path, error: OSError) -> TenureError:
    return TenureError(f"cannot use {directory}: {error.strerror}; choose another folder")


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Keep others from starting or ending a sandbox here. Creates the folder if need be."""
    while True:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise unusable(directory, error) from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # Whoever held the lock may have deleted the folder.
            if directory.exists() and os.path.samestat(os.fstat(descriptor), directory.stat()):
                yield
                return
        finally:
            os.close(descriptor)


def clear(directory: Path, state: State) -> None:
    """End the processes and delete the sandbox's own files. The caller holds the lock."""
    for process in reversed(state.processes.values()):
        process.kill()
    if state.has_nodes and (directory / "nodes").exists():
        # overlayfs and images leave folders that even their owner may not read or write.
        subprocess.run(["chmod", "-R", "u+rwX", directory / "nodes"], check=False)
    for name in (*_FOLDERS, *["nodes"] * state.has_nodes):
        with suppress(FileNotFoundError):
            shutil.rmtree(directory / name)
    # The record goes last, so that an interrupted removal can be run again.
    for name in ("kubeconfig", DRAFT_FILE, STATE_FILE):
        (directory / name).unlink(missing_ok=True)


def remove(directory: Path, only_id: str | None = None) -> bool:
    """End the sandbox in `directory`, and return whether there was one."""
    if load(directory) is None:
        return False
    with locked(directory):
        state = load(directory)
        if state is None or only_id not in (None, state.id):
            return False
        clear(directory, state)
        if state.created_folder and not any(directory.iterdir()):
            directory.rmdir()
    return True
