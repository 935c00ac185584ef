"""Building the real Containerfile with buildah, as the unprivileged user of a sandbox's hub."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tenure.sandbox import binaries
from tenure.sandbox.nodes import images

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "e119500"
SOURCES = ("Containerfile", ".dockerignore", "pyproject.toml", "README.md", "LICENSE", "src")
BASE = "docker.io/library/python:3.12-slim"
SCRIPT = """
cd "$1"
for folder in /run /var/tmp /var/lib; do mount -t tmpfs none $folder; done
echo '{"default": [{"type": "insecureAcceptAnything"}]}' > policy.json
printf '[engine]\\nhelper_binaries_dir = ["%s/../lib/podman"]\\n' "$2" > containers.conf
export PATH="$2:$PATH" CONTAINERS_CONF="$PWD/containers.conf" _CONTAINERS_USERNS_CONFIGURED=done
tool() {
    action=$1 && shift
    buildah --root "$PWD/store" --runroot /run/buildah --storage-driver overlay \\
        --storage-opt overlay.ignore_chown_errors=true "$action" --signature-policy policy.json "$@"
}
tool pull docker-archive:base.tar
tool build --isolation rootless --runtime crun --runtime-flag cgroup-manager=disabled \\
    --group-add keep-groups --pull=never --network host --volume "$3:/wheels" --tag "$4" source
tool push "$4" "docker-archive:image.tar:$4"
"""


def _base(archive, python):
    """No registry is at hand, so conda-forge's Python and this machine's shell stand in."""
    prefix = python.parent
    files = {Path("/usr/local", path.relative_to(prefix)): path for path in images.tree(prefix)}
    files |= images.programs("sh", "cat", "env", "sleep", "echo")
    (libc,) = (path for path in list(files) if path.name == "libc.so.6")
    for name in ("libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1"):
        files[libc.with_name(name)] = libc.with_name(name)
    variables = ["PATH=/usr/local/bin:/bin", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels"]
    images.write_image(archive, BASE, files, {"Env": variables})


def build(sandbox, tag, commit=None):
    """Build the image of a commit, or of the working tree, and load it on every node."""
    if (kept := binaries.cache_folder() / f"tenure-{commit}.tar").exists():
        sandbox.load(kept)
        return
    nodes, python = sandbox._nodes, binaries.install("python 3.12.*", "pip")
    (source := (folder := nodes.folder / "build") / "source").mkdir(parents=True)
    if commit:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit, *SOURCES])
        subprocess.run(["tar", "-xC", source], input=archive, check=True)
    else:
        subprocess.run(["cp", "-r", *SOURCES, source], cwd=ROOT, check=True)
    # The build has no network, so its wheels are fetched first.
    wheels = binaries.cache_folder() / "wheels"
    pip = [sys.executable, "-m", "pip", "--python", python / "python", "download", "-qq"]
    subprocess.run([*pip, "--dest", wheels, "hatchling", source], check=True)
    _base(folder / "base.tar", python)
    for path in (folder, *folder.rglob("*")):
        os.lchown(path, nodes.folder.stat().st_uid, nodes.folder.stat().st_gid)
    tools = binaries.install("buildah", "netavark", "crun")
    unshare = ["unshare", "--mount", "--pid", "--cgroup", "--uts", "--fork", "--mount-proc"]
    nodes.run([*unshare, "sh", "-ec", SCRIPT, "sh", folder, tools, wheels, tag])
    sandbox.load(folder / "image.tar")
    nodes.run(["chmod", "-R", "u+rwX", folder])
    if commit:
        shutil.move(folder / "image.tar", kept)
    shutil.rmtree(folder)
