import json
import ssl
import stat
import subprocess
import sys
from contextlib import closing
from http.client import HTTPSConnection

import psutil
import pytest
from support.waiting import until

from tenure.errors import TenureError
from tenure.sandbox import Sandbox, binaries, state


def get(address, path, tls):
    with closing(HTTPSConnection(address, context=tls, timeout=60)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


def listeners(sandbox, name):
    process = psutil.Process(state.load(sandbox.directory).processes[name].pid)
    return [c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN]


def save_certificate(sandbox, folder, user, groups=()):
    path = folder / "client.pem"
    path.write_bytes(b"".join(sandbox.client_certificate(user, groups)))
    return path


def test_controllers_create_and_collect_pods(tenure_sandbox):
    kubectl = tenure_sandbox.kubectl
    kubectl("create", "deployment", "sandbox-web", "--image=web", "--replicas=2")
    pods = ("get", "pods", "-l", "app=sandbox-web", "-o", "name")
    until(lambda: len(kubectl(*pods).split()) == 2)
    kubectl("delete", "deployment", "sandbox-web")
    until(lambda: not kubectl(*pods))


def test_the_controller_manager_leads_with_openshift_timings(tenure_sandbox):
    lease = tenure_sandbox.kubectl(
        "get", "lease", "kube-controller-manager", "-n", "kube-system", "-o", "json"
    )
    assert json.loads(lease)["spec"]["leaseDurationSeconds"] == 137


def test_a_failed_kubectl_raises_with_its_message(tenure_sandbox):
    with pytest.raises(TenureError, match='"absent" not found'):
        tenure_sandbox.kubectl("get", "configmap", "absent")


def test_a_client_certificate_carries_its_user_and_groups(tenure_sandbox, tmp_path):
    pem = save_certificate(tenure_sandbox, tmp_path, "ada", ["ops", "dev"])
    answer = tenure_sandbox.kubectl(
        f"--client-certificate={pem}", f"--client-key={pem}", "auth", "whoami", "-o", "json"
    )
    user = json.loads(answer)["status"]["userInfo"]
    assert user["username"] == "ada"
    assert set(user["groups"]) == {"ops", "dev", "system:authenticated"}


def test_anonymous_requests_are_refused(tenure_sandbox):
    tls = ssl.create_default_context(cafile=tenure_sandbox.ca_file)
    assert get(tenure_sandbox.servers[0].removeprefix("https://"), "/version", tls) == 401


@pytest.mark.parametrize("name", ["localhost", "::1", "kubernetes.default.svc"])
def test_the_serving_certificate_covers_loopback_and_the_service(tenure_sandbox, name):
    assert tenure_sandbox.kubectl(f"--tls-server-name={name}", "get", "--raw=/livez/ping") == "ok"


def test_everything_listens_on_loopback_alone(tenure_sandbox):
    names = ("etcd", "master-0", "controller-manager")
    found = [address.ip for name in names for address in listeners(tenure_sandbox, name)]
    assert found == ["127.0.0.1"] * 3


def test_the_folder_and_credentials_are_private(tenure_sandbox):
    folder = tenure_sandbox.directory
    for path in (folder, tenure_sandbox.kubeconfig, *(folder / "pki").iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_both_etcd_ports_want_etcds_own_certificate(tenure_sandbox, tmp_path):
    pki = tenure_sandbox.directory / "pki"
    own, none, admin = (ssl.create_default_context(cafile=pki / "etcd-ca.crt") for _ in range(3))
    own.load_cert_chain(pki / "etcd.crt", pki / "etcd.key")
    admin.load_cert_chain(save_certificate(tenure_sandbox, tmp_path, "ada", ["system:masters"]))
    client, peer = listeners(tenure_sandbox, "etcd")
    for ip, port in (client, peer):
        assert get(f"{ip}:{port}", "/version", own) == 200
        for tls in (none, admin):
            with pytest.raises(OSError):
                get(f"{ip}:{port}", "/version", tls)


def test_etcdctl_reads_the_store(tenure_sandbox):
    assert "Namespace" in tenure_sandbox.etcdctl("get", "/registry/namespaces/default")


@pytest.mark.full
async def test_masters_share_a_store_and_restart_on_their_ports():
    with Sandbox(masters=2) as sandbox:
        sandbox.stop_master(0)
        with pytest.raises(TenureError, match="refused"):
            sandbox.kubectl("get", "--raw=/readyz")
        sandbox.kubectl("--context=master-1", "create", "configmap", "meanwhile")
        sandbox.start_master(0)
        assert sandbox.kubectl("get", "configmap/meanwhile", "-oname") == "configmap/meanwhile\n"
        processes = state.load(sandbox.directory).processes.values()
        assert all(process.running() for process in processes)
    assert not any(process.running() for process in processes)
    assert not sandbox.directory.exists()


def test_a_failed_start_says_why_and_leaves_nothing(tmp_path):
    before = set(psutil.Process().children())
    with pytest.raises(TenureError, match=r"master-0 exited .*unknown flag: --bogus"):
        Sandbox(tmp_path / "box", api_server_flags=["--bogus"]).__enter__()
    assert set(psutil.Process().children()) <= before
    assert not (tmp_path / "box").exists()


def test_installed_programs_need_no_installer(monkeypatch):
    folder = binaries.kubernetes()
    monkeypatch.setattr(sys, "executable", "/bin/false")
    assert binaries.kubernetes() == folder
    for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "etcd"):
        assert (folder / name).is_file()


def test_an_interrupted_install_is_done_again_once(tmp_path, monkeypatch):
    # The real cache's downloads make this quick.
    cache = binaries.kubernetes().parents[1]
    (tmp_path / "tenure").mkdir()
    for name in ("packages", "repodata"):
        (tmp_path / "tenure" / name).symlink_to(cache / name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = binaries.install("etcd 3.4.*")
    (folder.parent / ".complete").unlink()
    (folder / "etcd").unlink()

    script = "from tenure.sandbox import binaries; binaries.install('etcd 3.4.*')"
    callers = [
        subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    progress = "".join(caller.communicate()[1] for caller in callers)
    assert [caller.returncode for caller in callers] == [0, 0]
    assert progress.count("Installing") == 1
    assert "3.4." in subprocess.check_output([folder / "etcd", "--version"], text=True)


def test_the_plugin_loads_none_of_the_extra():
    script = "import sys, tenure.sandbox.pytest_plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"psutil", "rattler", "trustme", "aiohttp"}.intersection(loaded)
