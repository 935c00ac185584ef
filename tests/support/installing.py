"""Installing `tenure manifests` in a sandbox, and running its container as a local process."""

import copy
import functools
import subprocess

import yaml

from support import api
from support.fleet import TENURE, tenure
from support.relay import write_kubeconfig
from support.waiting import succeeds, until

ACCOUNT = "tenure-controller-manager"
IMAGE = "example.com/tenure:test"


def printed(*flags):
    result = tenure("manifests", "--image", IMAGE, *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


@functools.cache
def _documents(text):
    return list(yaml.load_all(text, yaml.CSafeLoader))


def of_kind(text, *kinds):
    return copy.deepcopy([each for each in _documents(text) if each["kind"] in kinds])


def install(sandbox, tmp_path, *flags):
    """Apply the manifests, and return a kubeconfig that holds only the manager's token.

    A Pod Security warning fails it. In a shared sandbox, give `-n` among the flags.
    """
    text = printed("--create-namespace", *flags)
    kubectl = [sandbox.directory / "bin" / "kubectl", f"--kubeconfig={sandbox.kubeconfig}"]
    apply = [*kubectl, f"--cache-dir={tmp_path / 'kubectl'}", "apply", "--validate=strict", "-f-"]
    result = subprocess.run(apply, input=text, capture_output=True, text=True)
    assert result.returncode == 0 and "PodSecurity" not in result.stderr, result.stderr
    if crds := [crd["metadata"]["name"] for crd in of_kind(text, "CustomResourceDefinition")]:
        until(lambda: succeeds(sandbox.kubectl, "get", ",".join(crds), "-A"))
    (workload,) = of_kind(text, "DaemonSet", "Deployment")
    namespace = workload["metadata"]["namespace"]
    token = api.token(sandbox, namespace, ACCOUNT)
    path = tmp_path / f"{namespace}.kubeconfig"
    write_kubeconfig(path, sandbox, token=token, namespace=namespace)
    path.with_suffix(".yaml").write_text(text)
    # The authorizer learns of a binding a moment after it is stored.
    ask = ["--kubeconfig", path, "auth", "can-i", "update", f"leases/{ACCOUNT}"]
    until(lambda: succeeds(sandbox.kubectl, *ask))
    return path


def manager_command(kubeconfig, pod="manager-0", port=0):
    """The container's command line, for what `install` returned. Flags added to it override.

    It does the kubelet's part: the pod's name, a folder for the volume, a port and credentials.
    """
    (workload,) = of_kind(kubeconfig.with_suffix(".yaml").read_text(), "DaemonSet", "Deployment")
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    assert container["command"] == ["tenure"]
    local = {f"--listen=:{container['ports'][0]['containerPort']}": f"--listen=127.0.0.1:{port}"}
    for mount in container["volumeMounts"]:
        folder = kubeconfig.parent / pod / mount["name"]
        local[f"--state-dir={mount['mountPath']}"] = f"--state-dir={folder}"
    args = [local.get(arg, arg).replace("$(POD_NAME)", pod) for arg in container["args"]]
    assert len(set(args) & set(local.values())) == 2, "--listen or --state-dir misses the pod's"
    # A shared sandbox has several installations, which would otherwise wait for one another.
    if (namespace := workload["metadata"]["namespace"]) != "tenure-system":
        args.append(f"--leader-elect-resource-namespace={namespace}")
    # No pod exists from which the deployer could read its image.
    return [*TENURE, *args, f"--deployer-image={container['image']}", f"--kubeconfig={kubeconfig}"]
