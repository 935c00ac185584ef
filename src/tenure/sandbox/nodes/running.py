"""Acting on the nodes of a running sandbox, from its owner's process or from any other."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from tenure.errors import TenureError
from tenure.sandbox.nodes import images, layout
from tenure.sandbox.state import State
from tenure.text import printable

DEFAULT_TAG = "localhost/python:dev"
TAG = re.compile(r"[a-z0-9][a-z0-9._:/-]{0,200}:\w[\w.-]{0,127}")
UID = 60600


def is_root() -> bool:
    """Whether we could become `UID`. The root of a container without that uid is harmless as is."""
    ranges = (
        map(int, line.split()) for line in Path("/proc/self/uid_map").read_text().splitlines()
    )
    return os.geteuid() == 0 and any(first <= UID < first + count for first, _, count in ranges)


class Nodes:
    """The nodes of the sandbox in `directory`, found through the processes in its state."""

    def __init__(self, directory: Path, record: State) -> None:
        self.folder = directory / "nodes"
        self._record = record

    @property
    def count(self) -> int:
        return sum(name.startswith("node-") for name in self._record.processes)

    def enter(self, index: int | None = None) -> list[str]:
        """Return the words that run a command as the unprivileged user, in the hub or on a node."""
        if layout.HUB not in self._record.processes:
            raise TenureError("this sandbox has no nodes; start one with --nodes")
        target, more = self._record.processes[layout.HUB].pid, []
        if index is not None:
            target, more = self.first_process(index).pid, ["--pid", "--cgroup", "--uts", "--ipc"]
        more += [] if is_root() else ["--preserve-credentials"]
        return ["nsenter", f"--target={target}", "--user", "--mount", "--net", *more]

    def first_process(self, index: int) -> psutil.Process:
        process = self._record.processes.get(layout.node_name(index))
        if not process:
            advice = f"the last is {self.count - 1}" if self.count else "start one with --nodes"
            raise TenureError(f"this sandbox has no node {index}; {advice}")
        if not (children := process.children()):
            raise TenureError(f"{layout.node_name(index)} has ended; start the sandbox again")
        return children[0]

    def run(self, command: Sequence[object], index: int | None = None) -> str:
        """Run a command in the hub or on a node, and return what it printed."""
        return _finish(self._start(command, index), str(command[0]))

    def load(self, archive: Path) -> str:
        """Import an image archive on every node, and return the names of its images."""
        imports = []
        for index in range(max(self.count, 1)):
            if self.first_process(index).status() == psutil.STATUS_STOPPED:
                raise TenureError(f"{layout.node_name(index)} is frozen; restore it first")
        for index in range(self.count):
            try:
                # The unprivileged user may not be able to open the archive itself.
                with archive.open("rb") as file:
                    command = ["ctr", "--namespace=k8s.io", "images", "import", "-"]
                    imports.append(self._start(command, index, file.fileno()))
            except OSError as error:
                raise TenureError(f"cannot read {archive}: {error.strerror}") from None
        for each in imports:
            each.wait()
        advice = "; give an uncompressed archive, as from docker save or podman save"
        said = "".join([_finish(each, "ctr", advice) for each in imports])
        names = dict.fromkeys(re.findall(r"unpacking (\S+)", said))
        if not names:
            raise TenureError(f"{archive} names no image; save the image by its tag, not by its id")
        return ", ".join(names)

    def load_python(self, code: Path, tag: str) -> str:
        if not TAG.fullmatch(tag):
            raise TenureError(f"{tag!r} is no image name with a tag; write it like {DEFAULT_TAG}")
        self.first_process(0)
        with tempfile.NamedTemporaryFile() as archive:
            try:
                images.write_environment(Path(archive.name), tag, code)
            except OSError as error:
                raise TenureError(f"cannot make the image: {error}") from None
            return self.load(Path(archive.name))

    def cut(self, index: int) -> None:
        """Take a node's port out of the bridge, which drops its packets and tells nobody."""
        self.first_process(index)
        self.run(["ip", "link", "set", "dev", layout.node_name(index), "nomaster"])

    def freeze(self, index: int) -> None:
        first, frozen = self.first_process(index), set[psutil.Process]()
        # A process may start another just before it is stopped.
        while running := {first, *first.children(recursive=True)} - frozen:
            for process in running:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            frozen |= running

    def restore(self, index: int) -> None:
        first = self.first_process(index)
        self.run(["ip", "link", "set", "dev", layout.node_name(index), "master", "bridge0"])
        for process in (first, *first.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.resume()

    def power(self, master: int, *, on: bool) -> None:
        """Silence a master's address and the node of the same number, or bring both back."""
        address = ["element", "ip", "power", "off", f"{{ {layout.master_address(master)} }}"]
        self.run(["nft", "add", *address, *([";", "delete", *address] if on else [])])
        if master < self.count:
            for step in (self.restore,) if on else (self.cut, self.freeze):
                step(master)

    def _start(
        self, command: Sequence[object], index: int | None, stdin: int = subprocess.DEVNULL
    ) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [*self.enter(index), *map(str, command)],
            # The unprivileged user can write to the PATH below, and nsenter may start as root.
            executable=shutil.which("nsenter") or "/usr/bin/nsenter",
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="backslashreplace",
            env={"PATH": f"{self.folder}/bin:/usr/bin:/bin", "HOME": str(self.folder)},
        )


def _finish(process: subprocess.Popen[str], name: str, advice: str = "") -> str:
    output, errors = process.communicate()
    if process.returncode:
        raise TenureError(f"{name} failed: {printable(errors.strip()[-2000:])}{advice}")
    return output
