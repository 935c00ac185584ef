"""Three replicas, each on its own API server, through the failures of a control plane."""

import json
import sys
from pathlib import Path

import pytest
from support import widgets
from support.fleet import Fleet, timings
from support.waiting import until

from tenure.sandbox import Sandbox

OPERATOR = str(Path(widgets.__file__).with_name("journal_operator.py"))
GROUP = "masters.example.com"
WIDGETS = f"/apis/{GROUP}/v1/namespaces/default/widgets"
MASTERS = {0, 1, 2}


class Cluster(Fleet):
    """Replica `i` talks to master `i` alone."""

    def __init__(self, sandbox, folder):
        super().__init__(sandbox, "default", folder)
        self.up, self.size, self.names = set(MASTERS), 0, [f"w{i:02}" for i in range(24)]
        for name in ("volumes", "waiting"):
            (folder / name).mkdir()

    def start_replicas(self):
        for i in sorted(MASTERS):
            argv = [sys.executable, OPERATOR, self.folder, GROUP, "--identity", str(i)]
            argv += ["--kubeconfig", self.sandbox.kubeconfig, "--context", f"master-{i}"]
            self.launch([*argv, *timings(5, 3, 0.5)])
        for replica in self.replicas:
            replica.logs("attempting to acquire")

    def kubectl(self, *args, **options):
        return super().kubectl(f"--context=master-{min(self.up)}", *args, **options)

    def stop_master(self, index):
        self.up.remove(index)
        self.sandbox.stop_master(index)

    def start_master(self, index):
        self.sandbox.start_master(index)
        self.up.add(index)

    def begin_work(self):
        """Change every widget. Return the leader, whose slow reconciles now outlast its term."""
        (self.folder / "hold-all").touch()
        self.size += 1
        items = [
            widgets.widget(GROUP, name, size=self.size, slow=i % 4 == 3)
            for i, name in enumerate(self.names)
        ]
        body = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        self.kubectl("apply", "--server-side", "--validate=false", "-f", "-", input=body)
        waiting = until(lambda: list((self.folder / "waiting").glob(f"{self.size} *")))
        token, holder = max((int(t), h) for _, t, h in (each.name.split() for each in waiting))
        (self.folder / f"hold-{token}").touch()
        (self.folder / "hold-all").unlink()
        assert not self.converged()
        return int(holder.partition("_")[0]), token

    def delete_some(self):
        for name in self.names[:2]:
            self.kubectl("delete", "--raw", f"{WIDGETS}/{name}")
        del self.names[:2]

    def compact(self):
        header = json.loads(self.sandbox.etcdctl("get", "none", "-w", "json"))["header"]
        self.sandbox.etcdctl("compact", str(header["revision"]))

    def converged(self):
        items = json.loads(self.kubectl("get", "--raw", WIDGETS))["items"]
        sizes = {each["metadata"]["name"]: each.get("status", {}).get("size") for each in items}
        volumes = self.folder / "volumes"
        return (
            sizes == dict.fromkeys(self.names, self.size)
            and sorted(volume.name for volume in volumes.iterdir()) == self.names
            and {(volumes / name).read_text() for name in self.names} == {str(self.size)}
        )

    def assert_no_reconciles_overlap(self, killed):
        """The journal is in order of appending. The term `killed` had no time to note its ends."""
        running, latest = set(), -1
        for line in self.journal.read_text().splitlines():
            _, _, token, _, what = line.split()
            token, (edge, name) = int(token), what.split(":")
            assert token >= latest, f"{line} comes after term {latest} began"
            if token > latest:
                assert not running or latest == killed, f"{line} overlaps {running}"
                running, latest = set(), token
            assert (name in running) == (edge == "end"), f"{line}: {name} is reconciled twice"
            running ^= {name}
        assert not running


@pytest.fixture
def cluster(tmp_path):
    with Sandbox(masters=3) as sandbox:
        widgets.install_crd(sandbox, GROUP)
        cluster = Cluster(sandbox, tmp_path)
        yield cluster
        cluster.close()


def test_work_converges_one_replica_at_a_time_through_lost_masters_and_a_compaction(cluster):
    cluster.start_replicas()

    # The leader's API server dies. The replica lives on, and must stop its own reconciles.
    first, _ = cluster.begin_work()
    cluster.stop_master(first)
    cluster.delete_some()
    until(cluster.converged)
    cluster.replicas[first].logs("standing by")

    # The whole API goes down. It returns first for the replica that has missed the deletions.
    cluster.begin_work()
    for index in MASTERS - {first}:
        cluster.stop_master(index)
    cluster.start_master(first)
    cluster.delete_some()
    until(cluster.converged)

    # etcd forgets what the other two have missed. Then the leader's whole machine dies.
    leader, killed = cluster.begin_work()
    assert leader == first
    cluster.compact()
    heir = min(MASTERS - {first})
    cluster.delete_some()
    cluster.replicas[first].vanish()
    cluster.stop_master(first)
    cluster.start_master(heir)
    until(cluster.converged)

    assert [cluster.replicas[index].stop() for index in MASTERS - {first}] == [0, 0]
    assert cluster.stints()[-1].name == str(heir)
    cluster.assert_no_reconciles_overlap(killed)
    cluster.assert_one_at_a_time()
    assert not any("Traceback" in replica.log for replica in cluster.replicas)
