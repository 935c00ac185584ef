"""The printed manifests, on a real API server."""

import http.client
import json
import ssl
from contextlib import closing

import pytest
import yaml
from support import api
from support.fleet import LONG
from support.installing import ACCOUNT, IMAGE, install, manager_command, of_kind, printed
from support.ports import free_port
from support.tools import kustomized
from support.waiting import succeeds, until

from tenure import Manager, TenureError
from tenure.sandbox import Sandbox

ROLE = "node-role.kubernetes.io"


def items(sandbox, namespace, kind):
    return json.loads(sandbox.kubectl("-n", namespace, "get", kind, "-o", "json"))["items"]


def test_a_restricted_pod_goes_to_each_master_and_to_no_worker(tmp_path):
    # Nodes would change what other tests see, so this sandbox is not shared.
    with Sandbox() as sandbox:
        for name, role in {"new": "control-plane", "old": "master", "worker": "worker"}.items():
            labels = {f"{ROLE}/{role}": "", "kubernetes.io/os": "linux"}
            node = {"apiVersion": "v1", "kind": "Node"}
            node["metadata"] = {"name": name, "labels": labels}
            sandbox.kubectl("create", "-f", "-", input=json.dumps(node))
            taints = [] if role == "worker" else [{"key": f"{ROLE}/{role}", "effect": "NoSchedule"}]
            sandbox.kubectl("patch", "node", name, "-p", json.dumps({"spec": {"taints": taints}}))
        install(sandbox, tmp_path)

        def placed():
            (daemons,) = items(sandbox, "tenure-system", "daemonsets")
            return daemons["status"]["currentNumberScheduled"] >= 2

        until(placed)
        nodes = []
        for pod in items(sandbox, "tenure-system", "pods"):
            affinity = pod["spec"]["affinity"]["nodeAffinity"]
            required = affinity["requiredDuringSchedulingIgnoredDuringExecution"]
            nodes += required["nodeSelectorTerms"][0]["matchFields"][0]["values"]
        assert sorted(nodes) == ["new", "old"]
        with pytest.raises(TenureError, match='violates PodSecurity "restricted'):
            sandbox.kubectl("-n", "tenure-system", "run", "plain", "--image=example.com/plain")


def test_replicas_are_admitted_as_restricted_under_a_budget(tenure_sandbox, namespace, tmp_path):
    policy = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    tenure_sandbox.kubectl("label", "namespace", namespace, *policy)
    install(tenure_sandbox, tmp_path, "-n", namespace, "--replicas=3")
    until(lambda: items(tenure_sandbox, namespace, "pdb")[0]["status"]["expectedPods"] == 3)
    tenure_sandbox.kubectl("-n", namespace, "delete", "deployment", ACCOUNT)


def test_an_existing_namespace_is_left_as_it_was_by_apply_and_delete(tenure_sandbox, namespace):
    metadata = {"name": namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    given = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    tenure_sandbox.kubectl("apply", "-f-", input=json.dumps(given))
    before = tenure_sandbox.kubectl("get", "namespace", namespace, "-o=json")
    for verb in ("apply", "delete"):
        tenure_sandbox.kubectl(verb, "-f-", input=printed("-n", namespace, "--controllers="))
        assert tenure_sandbox.kubectl("get", "namespace", namespace, "-o=json") == before


@pytest.mark.parametrize("name", ["y", "1e3", "09", "0o7"])
def test_kubectl_reads_a_namespace_that_looks_like_a_number_or_a_boolean(tenure_sandbox, name):
    create = ["create", "--dry-run=client", "-o", "name", "-f", "-"]
    text = printed("-n", name, "--controllers=", "--create-namespace")
    made = tenure_sandbox.kubectl(*create, input=text)
    assert made.splitlines()[0] == f"namespace/{name}"


def test_the_manager_leads_with_its_own_args_and_token(tenure_sandbox, namespace, fleet, tmp_path):
    kubeconfig = install(tenure_sandbox, tmp_path, "-n", namespace)

    def start(pod):
        port = free_port()
        return fleet.launch([*manager_command(kubeconfig, pod, port), *LONG], port=port)

    first = start("pod-a")
    first.logs(f"successfully acquired lease {namespace}/{ACCOUNT}")
    second = start("pod-b")
    second.logs("is led by pod-a_")
    (daemons,) = of_kind(printed(), "DaemonSet")
    (container,) = daemons["spec"]["template"]["spec"]["containers"]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        path = container[probe]["httpGet"]["path"]
        until(lambda path=path: first.get(path)[0] == second.get(path)[0] == 200)

    first.vanish()
    restarted = start("pod-a")
    restarted.logs("successfully acquired")
    assert restarted.stop() == 0
    second.logs("successfully acquired")
    until(lambda: "became leader" in fleet.kubectl("get", "events"))
    assert second.stop() == 0
    assert not any("forbidden" in replica.log.lower() for replica in fleet.replicas)


def test_the_token_reaches_no_other_lease(tenure_sandbox, namespace, tmp_path):
    kubeconfig = install(tenure_sandbox, tmp_path, "-n", namespace)

    def lease(name):
        kind = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        return json.dumps(kind | {"metadata": {"name": name, "namespace": namespace}})

    tenure_sandbox.kubectl("create", "-f", "-", input=lease("other"))
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    for args, body in [
        (["get", "leases"], None),
        (["get", "lease", "other"], None),
        (["get", "lease", ACCOUNT, "-n", "default"], None),
        (["delete", "lease", "other"], None),
        (["replace", "--raw", f"{leases}/other", "-f", "-"], lease("other")),
        (["create", "--raw", leases, "-f", "-"], lease("new")),
    ]:
        with pytest.raises(TenureError, match=f"{ACCOUNT}.* cannot"):
            tenure_sandbox.kubectl("--kubeconfig", kubeconfig, *args, input=body)


def get_as(sandbox, token, path):
    """Return the status of a request, and the priority level that it was given."""
    trust = ssl.create_default_context(cafile=sandbox.ca_file)
    address = sandbox.servers[0].removeprefix("https://")
    with closing(http.client.HTTPSConnection(address, context=trust)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        answer = connection.getresponse()
    levels = items(sandbox, "default", "prioritylevelconfigurations")
    names = {each["metadata"]["uid"]: each["metadata"]["name"] for each in levels}
    return answer.status, names[answer.headers["X-Kubernetes-PF-PriorityLevel-UID"]]


def test_the_lock_has_priority_and_the_servers_can_be_found(tenure_sandbox, namespace, tmp_path):
    kubeconfig = install(tenure_sandbox, tmp_path, "-n", namespace, "--controllers=")
    token = json.loads(kubeconfig.read_text())["users"][0]["user"]["token"]
    lease = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{ACCOUNT}"
    until(lambda: get_as(tenure_sandbox, token, lease)[1] == "leader-election")
    slices = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
    until(lambda: get_as(tenure_sandbox, token, f"{slices}/kubernetes")[0] != 403)
    assert get_as(tenure_sandbox, token, slices) == (403, "workload-low")


def test_a_manager_that_kustomize_has_moved_keeps_its_rights_and_a_priority(
    tenure_sandbox, namespace, tmp_path
):
    base = printed("-n", f"was-{namespace}", "--controllers=catalog,deployer", "--alerts")
    moved = kustomized(base, tmp_path, namespace, IMAGE, "example.com/other:2")
    assert IMAGE not in moved
    (rules,) = of_kind(moved, "PrometheusRule")
    assert f"was-{namespace}" not in str(rules)
    kinds = ["ServiceAccount", "FlowSchema", "Role", "RoleBinding"]
    objects = of_kind(moved, *kinds, "ClusterRole", "ClusterRoleBinding")
    tenure_sandbox.kubectl("apply", "-f-", input=yaml.dump_all(objects))
    token = api.token(tenure_sandbox, namespace, ACCOUNT)
    slices = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
    until(lambda: get_as(tenure_sandbox, token, slices)[0] != 403)
    lease = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{ACCOUNT}"
    until(lambda: get_as(tenure_sandbox, token, lease) == (404, "workload-high"))
    assert get_as(tenure_sandbox, token, "/api/v1/secrets?limit=1") == (200, "workload-low")


def test_a_namespaces_admin_may_order_and_may_neither_adopt_nor_touch_a_broker(
    tenure_sandbox, namespace, tmp_path
):
    install(tenure_sandbox, tmp_path, "-n", namespace)
    for role in ("admin", "view"):
        bind = ["create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}"]
        tenure_sandbox.kubectl("-n", namespace, *bind)

    def may(user, verb, resource, *flags):
        ask = ["auth", "can-i", verb, f"{resource}.servicecatalog.k8s.io", f"--as={user}"]
        return succeeds(tenure_sandbox.kubectl, *ask, *(flags or ["-n", namespace]))

    until(lambda: may("admin", "create", "serviceinstances") and may("view", "get", "serviceplans"))
    assert may("admin", "delete", "servicebindings") and may("view", "list", "servicebindings")
    assert may("admin", "list", "clusterserviceplans", "-A")
    assert not may("view", "create", "serviceinstances")
    assert not may("admin", "update", "serviceinstances", "-n", namespace, "--subresource=status")
    for verb, resource in [
        ("adopt", "serviceinstances"),
        ("get", "servicebrokers"),
        ("create", "servicebrokers"),
        ("create", "serviceclasses"),
    ]:
        assert not may("admin", verb, resource)
    tenure_sandbox.kubectl("-n", namespace, "get", "all", "--as=admin")


def test_a_confined_operator_may_set_its_webhooks_trust_and_not_widen_them(
    tenure_sandbox, namespace, capsys
):
    manager = Manager("narrow", namespace=namespace)
    manager.validate("podtemplates", name="check")(lambda obj, old, ctx: None)
    with pytest.raises(SystemExit, match="0"):
        manager.main(["manifests", "--image=a", "-n", namespace])
    tenure_sandbox.kubectl("apply", "-f-", input=(text := capsys.readouterr().out))

    def patch(path, value):
        change = json.dumps([{"op": "add", "path": f"/webhooks/0/{path}", "value": value}])
        flags = [f"--as=system:serviceaccount:{namespace}:narrow", "--dry-run=server"]
        name = f"validatingwebhookconfiguration/narrow.{namespace}"
        try:
            return tenure_sandbox.kubectl("patch", name, "--type=json", "-p", change, *flags)
        except TenureError as error:
            return str(error)

    until(
        lambda: "may not change its webhooks' namespaceSelector" in patch("namespaceSelector", {})
    )
    assert "may not change its webhooks' rules" in patch("rules/0/resources", ["secrets"])
    assert "patched" in patch("clientConfig/caBundle", "YQ==")
    tenure_sandbox.kubectl("delete", "-f-", "--wait=false", input=text)
