"""The nodes themselves, and the commands that act on them."""

import os

import psutil
import pytest
from support.fleet import error_line, tenure

from tenure.sandbox.nodes.running import UID, is_root


@pytest.fixture
def sandbox(upgraded):
    return upgraded[0].sandbox


def test_nothing_on_a_node_has_the_hosts_root_or_namespaces(sandbox):
    first = sandbox._nodes.first_process(1)
    for process in (first, *first.children()):
        assert set(process.uids()) == {UID if is_root() else os.getuid()}
    for kind in ("user", "mnt", "net", "pid", "cgroup", "ipc", "uts"):
        assert os.readlink(f"/proc/{first.pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")


def test_the_kubernetes_service_has_every_api_server(sandbox):
    query = "-ojsonpath={.endpoints[*].addresses[0]}"
    addresses = sandbox.kubectl("get", "endpointslice", "kubernetes", query).split()
    assert addresses == ["10.0.0.10", "10.0.0.11", "10.0.0.12"]


def test_the_commands_find_the_nodes_from_another_process(sandbox, tmp_path):
    def run(*args):
        return tenure("sandbox", *args, "--dir", sandbox.directory)

    (junk := tmp_path / "junk.tar").write_text("not an archive")
    assert "docker save" in error_line(run("load", junk))
    assert "No such file" in error_line(run("load", tmp_path / "absent.tar"))
    assert "no image name" in error_line(run("load", tmp_path, "--tag", "Bad Tag"))
    assert "the last is 2" in error_line(run("node", "cut", "3"))
    assert run("load", sandbox.directory / "nodes" / "pause.tar").stdout == "localhost/pause:1\n"
    assert run("node", "freeze", "2").returncode == 0
    try:
        assert "frozen" in run("status").stdout
    finally:
        assert run("node", "restore", "2").returncode == 0
    assert sandbox._nodes.first_process(2).status() != psutil.STATUS_STOPPED
