"""Making image archives from files of this machine, with no builder and no registry."""

import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from tenure.errors import TenureError
from tenure.sandbox.nodes.settings import PAUSE

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
CODE = Path("/app")
LARGEST_CODE = 512 << 20
SHELL_TOOLS = ("sh", "cat", "env", "ls", "sleep")

# By its path in the image, each file's path on this machine.
Files = dict[Path, Path]


def write_pause(archive: Path) -> None:
    """Write the image whose process holds a pod's namespaces."""
    write_image(archive, PAUSE, programs("sleep"), {"Entrypoint": ["/bin/sleep", "infinity"]})


def write_environment(archive: Path, tag: str, code: Path) -> None:
    """Write an image of this Python, its packages and a shell, with `code` in /app."""
    if not code.is_dir():
        raise TenureError(f"{code} is no folder; name the folder that holds your code")
    files, size = {}, 0
    for path in tree(code := code.resolve(), hidden=False):
        files[CODE / path.relative_to(code)] = path
        if (size := size + path.lstat().st_size) > LARGEST_CODE:
            raise TenureError(f"{code} holds over {LARGEST_CODE >> 20} MiB; name a smaller folder")
    scripts = Path(sysconfig.get_path("scripts"))
    # The first entry of sys.path is the caller's own folder. The rest has editable installs too.
    roots = [Path(each) for each in sys.path[not sys.flags.safe_path :] if os.path.isdir(each)]
    roots += [scripts] if sys.prefix != sys.base_prefix else []
    own = [path for root in roots for path in tree(root.absolute())]
    own += [Path(sys.executable), *Path(sys.prefix).glob("pyvenv.cfg")]
    linked = _libraries(
        path for path in own if path.suffix == ".so" or path == Path(sys.executable)
    )
    files |= {path: path for path in own} | linked | programs(*SHELL_TOOLS)
    files |= {_visible(path): path for path in own}
    found_in = ":".join(str(_visible(each)) for each in (scripts, Path(sys.executable).parent))
    variables = [f"PATH={found_in}:/bin", "PYTHONUNBUFFERED=1"]
    moved = [str(_visible(each)) for each in roots if _visible(each) != each != scripts]
    variables += [f"PYTHONPATH={':'.join(moved)}"] if moved else []
    write_image(archive, tag, files, {"User": "65532:0", "Env": variables, "WorkingDir": str(CODE)})


def _visible(path: Path) -> Path:
    """Many pods mount a volume at /tmp, so an environment there needs a copy elsewhere."""
    return Path(f"/opt{path}") if path.is_relative_to("/tmp") else path


def tree(root: Path, *, hidden: bool = True) -> Iterator[Path]:
    """Yield the files under `root`, leaving out other environments and Python's own tests."""
    standard = Path(sysconfig.get_path("stdlib"))
    for folder, folders, names in os.walk(root):
        here = Path(folder)
        folders[:] = [
            name
            for name in folders
            if (hidden or not name.startswith("."))
            and not (here / name / "pyvenv.cfg").exists()
            and not (here == standard and re.match("test$|site-packages|config-", name))
        ]
        paths = (here / name for name in names if hidden or not name.startswith("."))
        yield from filter(Path.is_file, paths)


def programs(*names: str) -> Files:
    """Return programs of this machine, in /bin, with the libraries that they need."""
    found = {Path("/bin", name): Path(shutil.which(name) or f"/bin/{name}") for name in names}
    return found | _libraries(found.values())


def _libraries(objects: Iterable[Path]) -> Files:
    listing = subprocess.run(["ldd", *objects], capture_output=True, text=True).stdout
    paths = (Path(os.path.normpath(each)) for each in re.findall(r"(/.*) \(0x", listing))
    return {path: path for path in paths}


def write_image(archive: Path, tag: str, files: Files, config: dict[str, object]) -> None:
    """Write an archive of one layer, in the format of `docker save`."""
    with tempfile.TemporaryFile() as layer, tarfile.open(archive, "w") as image:
        with tarfile.open(fileobj=layer, mode="w", dereference=True) as content:
            content.addfile(_entry("tmp", mode=0o1777, kind=tarfile.DIRTYPE))
            for inside, path in files.items():
                with path.open("rb") as file:
                    _add(content, str(inside).lstrip("/"), file, os.fstat(file.fileno()).st_mtime)
        layer.seek(0)
        digest = hashlib.file_digest(layer, "sha256").hexdigest()
        documents = {
            "manifest.json": [
                {"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}
            ],
            "config.json": {
                "architecture": ARCHITECTURES.get(platform.machine(), platform.machine()),
                "os": "linux",
                "config": config,
                "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
            },
        }
        _add(image, "layer.tar", layer)
        for name, document in documents.items():
            _add(image, name, io.BytesIO(json.dumps(document).encode()))


def _add(archive: tarfile.TarFile, name: str, file: IO[bytes], modified: float = 0) -> None:
    entry = _entry(name)
    # Python uses its cached bytecode only if the source keeps its time.
    entry.size, entry.mtime = file.seek(0, os.SEEK_END), int(modified)
    file.seek(0)
    archive.addfile(entry, file)


def _entry(name: str, mode: int = 0o755, kind: bytes = tarfile.REGTYPE) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.mode, entry.type = mode, kind
    return entry
