"""`tenure leaders` on a cluster."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import objects
from support.fleet import SHORT, TENURE, error_line, tenure
from support.ports import free_port
from support.relay import write_kubeconfig
from support.waiting import succeeds, until

CHOICES = "deputies strategy preferredHolder"
KEYS = "namespace name kind holder pod node state transitions leaseDurationSeconds"


@pytest.fixture
def leaders(fleet):
    def leaders(*flags, kubeconfig=None, **options):
        kubeconfig = kubeconfig or fleet.sandbox.kubeconfig
        return tenure("leaders", "--kubeconfig", kubeconfig, *flags, **options)

    return leaders


def create(fleet, *items):
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    until(lambda: succeeds(fleet.kubectl, "apply", "-f", "-", input=listing))


def test_a_dual_lock_is_one_row_with_its_pod_and_node(fleet, leaders):
    create(fleet, objects.pod("a", fleet.namespace, node="worker-1"))
    fleet.lead("a", "--lock-kind=configmapsleases")
    (row,) = json.loads(leaders("jo", "-n", fleet.namespace, "-o", "json").stdout)
    assert list(row) == [*KEYS.split(), "acquireTime", "renewTime", *CHOICES.split()]
    holder = fleet.stint(1).holder
    expected = [
        fleet.namespace,
        "job",
        "configmapsleases",
        holder,
        "a",
        "worker-1",
        "active",
        0,
        600,
    ]
    assert list(row.values())[:9] == expected
    (same,) = yaml.safe_load(leaders("-n", fleet.namespace, "-o", "yaml").stdout)
    assert same | {"renewTime": 0} == row | {"renewTime": 0}


def test_the_control_plane_shows_its_election_and_not_its_heartbeats(fleet, leaders):
    rows = json.loads(leaders("-n", "kube-system", "-o", "json").stdout)
    assert [(row["name"], row["state"]) for row in rows] == [("kube-controller-manager", "active")]


def test_shapes_that_need_more_than_metadata_are_found(fleet, leaders):
    ns = fleet.namespace
    create(fleet, objects.pod("op-1", ns, node="worker-1"))
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "op-1"}
    owner["uid"] = fleet.get("pod", "op-1")["metadata"]["uid"]
    slow = {"holderIdentity": "x\x1b[2J", "leaseDurationSeconds": 600, "renewTime": objects.at(0)}
    create(
        fleet,
        objects.configmap("op-lock", ns, ownerReferences=[owner]),
        objects.configmap("op-settings", ns, ownerReferences=[owner]) | {"data": {"a": "b"}},
        objects.configmap("leaders", ns) | {"data": {"leader.id.world": "gone"}},
        objects.lease("slow", "x", 0, ns) | {"spec": slow},
    )
    result = leaders("-n", ns, "-o", "json")
    assert [(r["name"], r["kind"], r["state"]) for r in json.loads(result.stdout)] == [
        ("leaders:world", "spring", "expired"),
        ("op-lock", "operator-lib", "active"),
        ("slow", "leases", "active"),
    ]
    for style in ("table", "wide", "yaml", "json"):
        result = leaders("-n", ns, "-o", style)
        assert "\x1b" not in result.stdout + result.stderr


def test_a_narrow_terminal_cuts_no_name(fleet, leaders):
    name = "a-very-long-name-" * 3 + "lock"
    create(fleet, objects.lease(name, "controller-manager-7d9f8b6c5d-x2k4q", 0, fleet.namespace))
    lines = leaders("-n", fleet.namespace, env=os.environ | {"COLUMNS": "80"}).stdout.splitlines()
    assert f"{fleet.namespace}/{name}" in lines
    assert max(map(len, lines)) <= 80


def test_what_may_not_be_read_is_named_and_never_an_empty_cluster(fleet, leaders, account):
    limited = account("list")
    blind = leaders("-o", "json", kubeconfig=limited)
    assert (blind.returncode, blind.stdout) == (2, "")
    assert "cannot list leases.coordination.k8s.io in default: forbidden" in blind.stderr

    fleet.lead("a")
    partial = leaders("-n", fleet.namespace, "-o", "json", kubeconfig=limited)
    assert [row["state"] for row in json.loads(partial.stdout)] == ["active"]
    assert f"cannot list configmaps in {fleet.namespace}: forbidden" in partial.stderr


def test_no_cluster_and_no_namespace_get_one_line(fleet, leaders, tmp_path):
    server = f"https://127.0.0.1:{free_port()}"
    down = write_kubeconfig(tmp_path / "down", fleet.sandbox, server=server)
    assert "connection refused" in error_line(leaders(kubeconfig=down))
    assert "no namespace nowhere" in error_line(leaders("-n", "nowhere"))


def test_watch_prints_each_change(fleet):
    first = fleet.lead("a")
    flags = ["-n", fleet.namespace, "--watch", "-owide", "--kubeconfig", fleet.sandbox.kubeconfig]
    watch = fleet.launch([*TENURE, "leaders", *flags])
    watch.logs(fleet.stint(1).holder)
    first.stop()
    watch.logs("released")
    second = fleet.lead("b", *SHORT)
    watch.logs(fleet.stint(2).holder)
    second.vanish()
    watch.logs("expired")
    fleet.kubectl("delete", "lease", "job")
    watch.logs("its lock was deleted")


def test_it_is_a_kubectl_plugin(fleet):
    from tenure.sandbox.binaries import kubernetes

    path = os.pathsep.join([str(Path(sys.executable).parent), str(kubernetes("1.34"))])
    env = {"PATH": path, "KUBECONFIG": str(fleet.sandbox.kubeconfig)}
    argv = [shutil.which("kubectl", path=path), "tenure", "leaders", "controller-manager"]
    assert "kube-controller-manager" in subprocess.check_output(argv, env=env, text=True)


def test_bash_completes_commands_and_flags():
    script = tenure("completion", "bash").stdout
    for words, expected in (("tenure lea", "leaders"), ("tenure leaders --wa", "--watch")):
        ask = f"COMP_WORDS=({words}); COMP_CWORD={words.count(' ')}; _shtab_tenure"
        shell = ["bash", "-c", f'{script}\n{ask}; echo "${{COMPREPLY[@]}}"']
        assert subprocess.check_output(shell, text=True).split() == [expected]
