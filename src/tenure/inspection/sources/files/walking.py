"""Finding the files under a path, through folders and archives, without extracting any."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

MIB = 1 << 20
MAX_FILES = 500_000
# A tar.gz is two layers.
MAX_LAYERS = 8
MAX_UNPACKED = 64 << 30
MAX_EXPANSION = 500
FREE_EXPANSION = 64 * MIB
# A zip's index is at its end, so a zip that is nested or piped must be held in memory.
MAX_HELD_ZIP = 256 * MIB
MAX_TAR_HEADER = MIB

DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"BZh": bz2.open,
}
UNSUPPORTED = {b"\x28\xb5\x2f\xfd": "zstd", b"7z\xbc\xaf": "7z", b"Rar!\x1a": "rar"}
# zipfile raises RuntimeError for a password or an unknown method.
DAMAGE = (
    *(OSError, EOFError, ValueError, OverflowError, RuntimeError),
    *(zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile),
)


@dataclass(frozen=True)
class Entry:
    """A file on disk or inside an archive. `layers` counts the packing around the file."""

    # The name that the user is shown.
    name: str
    # The full path, with archives written as folders.
    path: str
    layers: int = 0

    def member(self, name: str) -> "Entry":
        name = name.replace("\\", "/").removeprefix("./")
        return Entry(f"{self.name}:{name}", f"{self.path}/{name}", self.layers + 1)

    def decompressed(self) -> "Entry":
        return Entry(self.name, re.sub(r"\.(gz|xz|bz2)$", "", self.path), self.layers + 1)


class Stream(io.RawIOBase):
    """An entry's bytes. They end early at damage or a limit, so what came before is kept."""

    def __init__(
        self, walk: "Walk", entry: Entry, raw: Any, parent: "Stream | None", *, expands: bool
    ) -> None:
        self.entry, self.stop_at = entry, inf
        self._walk, self._raw, self._parent, self._expands = walk, raw, parent, expands
        self._position, self._damaged = 0, False
        self.head = b""
        while len(self.head) < tarfile.BLOCKSIZE and (more := self._next(tarfile.BLOCKSIZE)):
            self.head += more
        self._unread = self.head

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread or self._next(len(buffer))
        data, self._unread = data[: len(buffer)], data[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)

    def damaged(self) -> bool:
        return self._damaged or bool(self._parent and self._parent.damaged())

    def fail(self, cause: object) -> None:
        # Damage to an archive cuts all its members short, so only the archive is reported.
        if not self.damaged() and not self._walk.stopped:
            self._walk.report(f"{self.entry.name} is damaged ({cause}); collect it again")
        self._damaged = True

    def _next(self, size: int) -> bytes:
        if self._position > self.stop_at:
            self.fail(f"a header is over {MAX_TAR_HEADER // MIB} MiB")
        if self._damaged or self._walk.stopped:
            return b""
        try:
            data: bytes = self._raw.read1(size)
        except DAMAGE as error:
            self.fail(error)
            return b""
        self._position += len(data)
        if self._expands:
            self._walk.count_unpacked(len(data))
        elif not self._parent:
            self._walk.packed += len(data)
        return b"" if self._walk.stopped else data


@dataclass
class Walk:
    """Calls `visit` for each file under one path. The limits hold for the path as a whole."""

    name: str
    wanted: Callable[[str], bool]
    visit: Callable[[Stream], None]
    report: Callable[[str], None]
    files: int = 0
    packed: int = 0
    unpacked: int = 0
    stopped: bool = False

    def run(self, path: str) -> None:
        if path == "-":
            self._open(Stream(self, Entry(self.name, ""), sys.stdin.buffer, None, expands=False))
        elif os.path.isdir(path):
            self._folder(os.path.abspath(path))
        else:
            self._file(Entry(self.name, os.path.abspath(path)))

    def count_unpacked(self, size: int) -> None:
        self.unpacked += size
        if self.unpacked > MAX_UNPACKED:
            self._stop(f"unpacks to over {MAX_UNPACKED >> 30} GiB")
        elif self.unpacked > FREE_EXPANSION + MAX_EXPANSION * self.packed:
            self._stop(f"unpacks to over {MAX_EXPANSION} times its size")

    def _stop(self, reason: str) -> None:
        if not self.stopped:
            self.report(f"{self.name} {reason}, so the rest is unread; give the files that matter")
        self.stopped = True

    def _admit(self, entry: Entry) -> bool:
        self.files += 1
        if self.files > MAX_FILES:
            self._stop(f"holds over {MAX_FILES:,} files")
        return not self.stopped and self.wanted(entry.path)

    def _folder(self, root: str) -> None:
        def shown(path: str) -> str:
            return os.path.normpath(f"{self.name}/{path.removeprefix(root)}")

        def unreadable(error: OSError) -> None:
            self.report(f"cannot read {shown(error.filename)}: {error.strerror}")

        real_root = os.path.join(os.path.realpath(root), "")
        for folder, folders, files in os.walk(root, onerror=unreadable):
            folders.sort()
            for path in sorted(os.path.join(folder, file) for file in files):
                entry = Entry(shown(path), path)
                # A pipe or a device in a folder might never end.
                # A link to another of the folder's files would have that file read twice.
                twice = os.path.islink(path) and os.path.realpath(path).startswith(real_root)
                if not twice and self._admit(entry) and os.path.isfile(path):
                    self._file(entry)
            if self.stopped:
                return

    def _file(self, entry: Entry) -> None:
        try:
            with open(entry.path, "rb") as file:
                stream = Stream(self, entry, file, None, expands=False)
                self._open(stream, file if file.seekable() else None)
        except OSError as error:
            self.report(f"cannot read {entry.name}: {error.strerror}")

    def _open(self, stream: Stream, file: io.BufferedReader | None = None) -> None:
        head, entry = stream.head, stream.entry
        decompress = next((d for magic, d in DECOMPRESSORS.items() if head.startswith(magic)), None)
        is_zip, is_tar = head.startswith(b"PK\3\4"), head.startswith(b"ustar", 257)
        if form := next((f for magic, f in UNSUPPORTED.items() if head.startswith(magic)), None):
            self.report(f"{entry.name} is packed with {form}; unpack it, and give the result")
        elif not (decompress or is_zip or is_tar):
            self.visit(stream)
        elif entry.layers >= MAX_LAYERS:
            self.report(f"{entry.name} is packed over {MAX_LAYERS} layers deep; unpack it first")
        else:
            try:
                if is_tar:
                    self._tar(stream)
                elif decompress:
                    with decompress(io.BufferedReader(stream)) as raw:
                        self._open(Stream(self, entry.decompressed(), raw, stream, expands=True))
                else:
                    self._zip(stream, file)
            except DAMAGE as error:
                stream.fail(error)

    def _tar(self, stream: Stream) -> None:
        # tarfile reads a header whole, whatever size the header claims, so the stream limits it.
        stream.stop_at = MAX_TAR_HEADER
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            while not self.stopped and (member := archive.next()):
                # tarfile would otherwise keep every member in memory.
                vars(archive)["members"].clear()
                stream.stop_at = archive.offset + MAX_TAR_HEADER
                entry = stream.entry.member(member.name)
                if self._admit(entry) and member.isfile():
                    raw = archive.extractfile(member)
                    self._open(Stream(self, entry, raw, stream, expands=member.issparse()))
        # tarfile takes a bad header for the end, and a checksum is tested only at the real end.
        stream.stop_at = inf
        while rest := stream.read(MIB):
            if rest.strip(b"\0"):
                stream.fail("a header is invalid")

    def _zip(self, stream: Stream, file: io.BufferedReader | None) -> None:
        held = io.BytesIO()
        if file:
            self.packed += os.fstat(file.fileno()).st_size
        while not file and held.write(stream.read(MIB) or b""):
            if held.tell() > MAX_HELD_ZIP:
                size = f"{MAX_HELD_ZIP // MIB} MiB"
                self.report(f"{stream.entry.name} is a zip of over {size}; give it as its own file")
                return
        with zipfile.ZipFile(file or held) as archive:
            for member in archive.infolist():
                entry = stream.entry.member(member.filename)
                if not self._admit(entry) or member.is_dir():
                    continue
                if member.flag_bits & 1:
                    self.report(f"{stream.entry.name} needs a password; unpack it first")
                    continue
                try:
                    with archive.open(member) as raw:
                        self._open(Stream(self, entry, raw, stream, expands=True))
                except DAMAGE as error:
                    self.report(f"{entry.name} is damaged ({error}); collect it again")
