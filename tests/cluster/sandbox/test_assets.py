"""A sandbox from the three programs that envtest's folder has, with another release of etcd."""

import json
import os
import subprocess
import sys

import pytest
from support import debian
from support.building import ROOT

from tenure import Manager, TenureError
from tenure.sandbox import Sandbox, binaries
from tenure.testing import Trial


@pytest.fixture
def assets(tmp_path, monkeypatch):
    (folder := tmp_path / "assets").mkdir()
    for name in ("etcd", "kube-apiserver", "kubectl"):
        (folder / name).symlink_to(binaries.kubernetes() / name)
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(folder))
    return folder


@pytest.fixture
def newer_etcd(assets, tmp_path, monkeypatch):
    (assets / "etcd").unlink()
    (assets / "etcd").symlink_to(debian.etcd())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield
    assert not (tmp_path / "cache" / "tenure").exists()


def test_a_wrong_folder_version_or_wish_is_refused(assets):
    def refusal(**options):
        with pytest.raises(TenureError) as caught, Sandbox(**options):
            pass
        return str(caught.value)

    assert "has Kubernetes 1.34" in refusal(version="1.3")
    assert "unset KUBEBUILDER_ASSETS" in refusal(nodes=1)
    (assets / "etcd").unlink()
    assert "lacks etcd" in refusal()
    (assets / "etcd").write_bytes(b"\xcf\xfa\xed\xfe")
    (assets / "etcd").chmod(0o755)
    assert "built for this machine" in refusal()


def meta(kind, name, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


@pytest.mark.full
def test_a_trial_does_the_missing_controllers_part(newer_etcd):
    pods = {
        "metadata": {"labels": {"a": "b"}},
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    }
    once = pods | {"spec": pods["spec"] | {"restartPolicy": "Never"}}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": pods, "replicas": 2}
    space = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    with Sandbox() as sandbox, Trial(Manager("idle"), sandbox) as trial:
        assert "3.5." in (sandbox.directory / "logs" / "etcd.log").read_text()
        web = trial.apply(meta("Deployment", "web", "apps/v1", spec=spec))
        trial.apply(meta("Job", "once", "batch/v1", spec={"template": once}))
        trial.apply(meta("Pod", "alone", spec=pods["spec"]))
        trial.settle()
        for resource, name in (
            ("deployments.apps", "web"),
            ("jobs.batch", "once"),
            ("pods", "alone"),
        ):
            trial.mark_ready(resource, name)
        assert trial.get("deployments.apps", "web")["status"]["availableReplicas"] == 2

        claim = meta("PersistentVolumeClaim", "data", spec=space)
        owner = {key: web[key] for key in ("apiVersion", "kind")}
        owner |= {key: web["metadata"][key] for key in ("name", "uid")}
        claim["metadata"]["ownerReferences"] = [owner]
        trial.apply(claim)
        sandbox.kubectl(
            "-n", trial.namespace, "delete", "deploy/web", "--cascade=foreground", "--wait=false"
        )
        team = trial.apply(meta("Namespace", "team"))
        trial.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "namespace": "team"}}
        )
        trial.delete(team)
        added = trial.add_namespace("added")
        sandbox.kubectl("-n", added, "create", "secret", "generic", "unknown")
        trial.delete(meta("Namespace", added))
        trial.settle()
        left = sandbox.kubectl("get", "deployments,pvc,secrets", "-A", "-o=json")
        assert json.loads(left)["items"] == [] and not trial.get("namespaces", "team")
        assert not trial.get("namespaces", added)
        sandbox.freeze_master(0)
        sandbox.thaw_master(0)


@pytest.mark.full
def test_the_tutorials_tests_pass_without_what_only_linux_has(newer_etcd, tmp_path):
    tests = ROOT / "examples" / "test_database_operator.py"
    argv = [sys.executable, "-m", "pytest", "-p", "support.like_macos", "-c", os.devnull, tests]
    paths = os.pathsep.join(str(ROOT / name) for name in ("tests", "examples"))
    env = os.environ | {"PYTHONPATH": paths}
    argv += ["--rootdir", tmp_path, "-p", "no:cacheprovider"]
    result = subprocess.run(argv, capture_output=True, text=True, env=env)
    assert "2 passed" in result.stdout, result.stdout + result.stderr
