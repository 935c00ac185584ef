"""`tenure doctor` fetching logs, reviews and an upgrade's facts through a real API server."""

import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme
from support import objects
from support.catalog import Api, Tenant
from support.fleet import tenure
from support.logs import REFUSED, TIMEOUT, loss, won
from support.relay import Relay, write_kubeconfig
from support.waiting import succeeds, until

from tenure.inspection.sources.live.logs import BYTES, LINES
from tenure.kube.resources import LEASES, NODES, PODS, Resource


@pytest.fixture
def home(tenure_sandbox, namespace):
    api = Api(tenure_sandbox.kubeconfig)
    yield Tenant(api, namespace)
    api.close()


@pytest.fixture
def kubelet(home):
    """The log endpoint of a node's kubelet. It serves `logs[pod, previous]`, and keeps `asked`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            server.asked.append(query := parse_qs(url.query))
            body = server.logs.get((url.path.split("/")[3], "previous" in query), "").encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    server, context = (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
    )
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.logs, server.asked = {}, []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
    status |= {"daemonEndpoints": {"kubeletEndpoint": {"Port": server.server_port}}}
    home.create(NODES, home.namespace, status=status | {"nodeInfo": {"kubeletVersion": "v1.31.2"}})
    yield server
    home.api.request("DELETE", PODS.path(home.namespace), params={"gracePeriodSeconds": 0})
    home.delete(NODES, home.namespace)
    server.shutdown()
    server.server_close()


def ago(seconds):
    return int(time.time() - objects.EPOCH - seconds)


def run_pod(home, name, container, restarts=0, **spec):
    spec |= {"nodeName": home.namespace, "containers": [{"name": container, "image": "none"}]}
    until(lambda: succeeds(home.create, PODS, name, spec=spec))
    status = {
        "name": container,
        "restartCount": restarts,
        "image": "none",
        "imageID": "",
        "ready": True,
    }
    if restarts:
        status["lastState"] = {"terminated": {"exitCode": 1, "finishedAt": objects.at(ago(60))}}
    home.patch(
        PODS, name, {"status": {"phase": "Running", "containerStatuses": [status]}}, "status"
    )


def lead(home, name, holder, duration=600):
    spec = objects.lease(name, holder, ago(0), acquired=ago(40))["spec"]
    home.create(LEASES, name, spec=spec | {"leaseDurationSeconds": duration})


def doctor(kubeconfig, *flags):
    result = tenure("doctor", "--kubeconfig", kubeconfig, "-o", "json", *flags)
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize(("error", "cause"), [(REFUSED, "api-unreachable"), (TIMEOUT, "etcd-slow")])
def test_the_previous_log_and_then_etcds_say_why(tenure_sandbox, home, kubelet, error, cause):
    lock, name = f"{home.namespace}/op", f"op-{home.namespace}"
    run_pod(home, name, "main", restarts=5)
    run_pod(home, "etcd-a", "etcd", hostNetwork=True)
    lead(home, "op", f"{name}_1")
    slow = {"ts": objects.at(ago(62)), "msg": "slow fdatasync", "took": "7.5s"}
    kubelet.logs = {
        (name, True): loss(error, seconds=ago(60), lock=lock),
        (name, False): won(ago(40), lock),
        ("etcd-a", False): json.dumps(slow),
    }
    (finding,), warnings = doctor(tenure_sandbox.kubeconfig, "-n", home.namespace)
    assert (finding["rule"], finding["rootCause"], warnings) == ("restart-loop", cause, "")
    assert f"[previous log of {name}/main]" in finding["evidence"][-1]
    assert len(kubelet.asked) == 2 + (error == TIMEOUT)
    assert (kubelet.asked[0]["tailLines"], kubelet.asked[0]["limitBytes"]) == (
        [str(LINES)],
        [str(BYTES)],
    )


def test_it_says_when_it_may_not_read_logs(fleet, home, kubelet, tmp_path):
    run_pod(home, name := f"op-{home.namespace}", "main")
    lead(home, "op", f"{name}_1")
    kinds = "leases,configmaps,endpoints,pods,events,namespaces"
    fleet.kubectl("create", "serviceaccount", "viewer")
    fleet.kubectl("create", "role", "viewer", "--verb=get,list", f"--resource={kinds}")
    fleet.kubectl(
        "create",
        "rolebinding",
        "viewer",
        "--role=viewer",
        f"--serviceaccount={home.namespace}:viewer",
    )
    token = fleet.kubectl("create", "token", "viewer").strip()
    viewer = write_kubeconfig(tmp_path / "viewer", fleet.sandbox, token=token)
    until(lambda: succeeds(fleet.kubectl, "--kubeconfig", viewer, "get", "leases"))
    findings, warnings = doctor(viewer, "-n", home.namespace)
    assert (
        f"cannot read the logs of {name}: forbidden; ask for the right to get pods/log" in warnings
    )
    assert not (findings or kubelet.asked)


def test_many_expired_locks_cost_few_requests(fleet, home, kubelet, tmp_path):
    run_pod(home, name := f"{home.namespace}-op", "main")
    fleet.kubectl("create", "role", "op", "--verb=get,update", "--resource=leases")
    fleet.kubectl(
        "create", "rolebinding", "op", "--role=op", f"--serviceaccount={home.namespace}:default"
    )
    until(
        lambda: succeeds(
            fleet.kubectl,
            "auth",
            "can-i",
            "get",
            "leases",
            f"--as=system:serviceaccount:{home.namespace}:default",
        )
    )
    for number in range(100):
        lead(home, f"op-{number}", f"{name}_1", duration=1)
    flags = ("-n", home.namespace, "--kubeconfig", fleet.sandbox.kubeconfig)
    until(lambda: "active" not in tenure("leaders", *flags).stdout)
    relay = Relay(fleet.sandbox, tmp_path / "relay")
    try:
        findings, _ = doctor(relay.kubeconfig, "-n", home.namespace)
    finally:
        relay.close()
    assert [each["rule"] for each in findings] == ["expired-lock"] * 100
    assert sum("accessreviews" in str(each) for each in relay.requests) == 2


def test_what_an_upgrade_would_meet(tenure_sandbox, home, kubelet):
    budgets = Resource("policy", "v1", "poddisruptionbudgets", "PodDisruptionBudget")
    hooks = Resource(
        "admissionregistration.k8s.io",
        "v1",
        "validatingwebhookconfigurations",
        "ValidatingWebhookConfiguration",
        False,
    )
    home.create(budgets, "strict", spec={"minAvailable": 1, "selector": {}})
    run_pod(home, "only", "main")
    counts = {"expectedPods": 1, "currentHealthy": 1, "desiredHealthy": 1, "disruptionsAllowed": 0}
    home.patch(budgets, "strict", {"status": counts}, "status")
    hook = {"name": "gate.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    hook["clientConfig"] = {"service": {"namespace": home.namespace, "name": "gate"}}
    hook["rules"] = [
        {
            "operations": ["*"],
            "apiGroups": ["example.com"],
            "apiVersions": ["*"],
            "resources": ["gates"],
        }
    ]
    home.create(hooks, home.namespace, webhooks=[hook])
    try:
        findings, _ = doctor(tenure_sandbox.kubeconfig, "--upgrade-to=1.35")
    finally:
        home.delete(hooks, home.namespace)
    ours = [each["rule"] for each in findings if home.namespace in str(each["objects"])]
    assert ours == ["dead-webhook", "kubelet-skew", "blocked-drain"]
