"""What is refused before a node starts, and the images that are made without a builder."""

import json
import subprocess
import sys
import tarfile

import pytest

from tenure import TenureError
from tenure.sandbox import Sandbox
from tenure.sandbox.nodes import images, programs


def test_a_missing_program_is_named_with_its_package(monkeypatch):
    monkeypatch.setattr(programs.shutil, "which", lambda name, path: name != "ctr" and "/bin/sh")
    with pytest.raises(TenureError, match=r"need ctr on PATH.*apt install containerd$"):
        programs.find_on_path()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"nodes": 10}, "choose from 0 to 9"),
        ({"nodes": 1, "version": "1.30"}, "1.31 or later"),
        ({"nodes": 1, "directory": "/var/lib/absent-sandbox"}, "nodes cannot see"),
    ],
)
def test_nodes_that_cannot_work_are_refused(options, words):
    with pytest.raises(TenureError, match=words), Sandbox(**options):
        pass


def test_a_users_hidden_files_and_environments_stay_out_of_the_image(tmp_path):
    for name in ("app/main.py", ".env", ".git/config", "venv/pyvenv.cfg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(images.tree(tmp_path, hidden=False)) == [tmp_path / "app" / "main.py"]


def test_the_pause_image_has_its_program_and_that_programs_libraries(tmp_path):
    images.write_pause(tmp_path / "pause.tar")
    with tarfile.open(tmp_path / "pause.tar") as image:
        (manifest,) = json.load(image.extractfile("manifest.json"))
        with tarfile.open(fileobj=image.extractfile(manifest["Layers"][0])) as layer:
            assert "bin/sleep" in layer.getnames() and "libc" in str(layer.getnames())


def test_a_change_of_owner_succeeds_on_a_node_and_changes_nothing(tmp_path):
    before = tmp_path.stat().st_uid
    command = [sys.executable, "-m", "tenure.sandbox.nodes.one_owner", "chown", "4321", tmp_path]
    assert (subprocess.run(command).returncode, tmp_path.stat().st_uid) == (0, before)
