"""DeploymentConfigs, with the real replication controller and the real `oc`."""

import re
import shlex
import subprocess
from contextlib import closing

import pytest
from support.fleet import LONG, TENURE, error_line
from support.installing import manager_command
from support.managers import Managers
from support.shop import containers, hook
from support.waiting import until

from tenure import ApiError
from tenure.cli import main
from tenure.deployer import names
from tenure.deployer.names import CONFIGS, CONTROLLERS
from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.kube.resources import PODS
from tenure.sandbox import binaries


@pytest.fixture(scope="module")
def managers(installed, tmp_path_factory):
    argv = [*manager_command(installed), *LONG]
    with closing(Managers(argv, tmp_path_factory.mktemp("managers"))) as managers:
        yield managers


@pytest.fixture
def start(managers):
    managers.begin_test()
    yield managers.start
    managers.end_test()


@pytest.fixture
def rollout(fleet, capsys):
    """Runs `tenure rollout` in this process."""

    def run(*args):
        capsys.readouterr()
        flags = ["-n", fleet.namespace, f"--kubeconfig={fleet.sandbox.kubeconfig}"]
        return subprocess.CompletedProcess(
            args, main(["rollout", *args, *flags]), *capsys.readouterr()
        )

    return run


async def test_rolling_stays_within_its_bounds_throughout(fleet, shop, start):
    start()
    shop.deploy(5, strategy={"rollingParams": {"maxSurge": 1, "maxUnavailable": "20%"}})
    shop.reaches(1, "Complete")
    before = shop.api.request("GET", PODS.path(shop.namespace), params={"labelSelector": "app=web"})
    shop.change("v2")
    shop.reaches(2, "Complete")

    pods = {pod["metadata"]["name"]: pod for pod in before["items"]}
    since = {"labelSelector": "app=web", "resourceVersion": before["metadata"]["resourceVersion"]}
    async with (
        Client(load_config(fleet.sandbox.kubeconfig)) as client,
        client.watch(PODS.path(shop.namespace), params=since) as history,
    ):
        async for kind, pod in history:
            pods[pod["metadata"]["name"]] = pod
            if kind == "DELETED" or "deletionTimestamp" in pod["metadata"]:
                del pods[pod["metadata"]["name"]]
            ready = [
                p["metadata"]["labels"]["deployment"]
                for p in pods.values()
                if p["status"]["phase"] == "Running"
            ]
            assert len(pods) <= 6
            assert len(ready) >= 4
            if ready == ["web-2"] * 5:
                break
    until(lambda: shop.get(CONFIGS, "web")["status"]["updatedReplicas"] == 5)
    until(lambda: 'web-2" successfully' in shop.condition("Progressing").get("message", ""))


def test_recreate_runs_its_hooks_in_order_under_their_policies(shop, start, tmp_path):
    start()
    hooks = {
        "pre": hook("echo pre $A $OPENSHIFT_DEPLOYMENT_NAME >> order; exit 1", "Ignore"),
        "mid": hook("echo mid >> order; test -e again || { touch again; exit 1; }", "Retry"),
        "post": hook("echo post >> order; test $OPENSHIFT_DEPLOYMENT_NAME = web-1"),
    }
    shop.deploy(strategy={"type": "Recreate", "recreateParams": hooks})
    shop.reaches(1, "Complete")
    assert (tmp_path / "order").read_text().splitlines() == ["pre 1 web-1", "mid", "mid", "post"]

    shop.change("v2")
    shop.reaches(2, "Failed")
    assert "the post hook failed" in shop.kubelet.log("web-2-deploy")
    assert shop.settles(v1=2, v2=0)


def pods_of(shop, version):
    wanted = f"web-{version}"
    return [p for p in shop.list(PODS) if p["metadata"]["labels"].get("deployment") == wanted]


def linger(shop, version, finalizers=("example.com/slow",)):
    """Keep a version's pods running after their deletion, as a slow shutdown does."""
    for pod in pods_of(shop, version):
        shop.patch(PODS, pod["metadata"]["name"], {"metadata": {"finalizers": finalizers}})


def test_recreate_fails_rather_than_start_anything_beside_an_old_pod(shop, start):
    start()
    shop.deploy(1, strategy={"type": "Recreate"})
    shop.reaches(1, "Complete")
    linger(shop, 1)
    strategy = {"recreateParams": {"timeoutSeconds": 3, "mid": hook("true")}}
    shop.edit(CONFIGS, "web", strategy=strategy, template={"spec": containers("v2")})
    shop.reaches(2, "Failed")
    assert "has not exited after 3s" in shop.kubelet.log("web-2-deploy")
    assert shop.settles(v1=1, v2=0)
    assert shop.kubelet.runs == ["web-1-deploy", "web-2-deploy"] and not pods_of(shop, 2)


def test_after_a_failed_recreate_no_version_starts_beside_the_failed_one(shop, start, tmp_path):
    start()
    shop.deploy(1, strategy={"type": "Recreate"})
    shop.reaches(1, "Complete")
    failing = hook("touch at; until test -e go; do sleep 0.05; done; exit 1")
    strategy = {"recreateParams": {"post": failing}}
    shop.edit(CONFIGS, "web", strategy=strategy, template={"spec": containers("v2")})
    until((tmp_path / "at").exists)
    linger(shop, 2)
    (tmp_path / "go").touch()
    assert shop.settles(v1=0, v2=0)
    until(lambda: "once pod web-2-" in shop.condition("Available").get("message", ""))

    strategy = {"recreateParams": {"timeoutSeconds": 3, "post": None}}
    shop.edit(CONFIGS, "web", strategy=strategy, template={"spec": containers("v3")})
    shop.reaches(3, "Failed")
    assert "the old pod web-2-" in shop.kubelet.log("web-3-deploy")
    assert not pods_of(shop, 1) and not pods_of(shop, 3)
    linger(shop, 2, None)
    assert shop.settles(v1=1, v2=0, v3=0)


def test_a_misspelt_field_is_named_and_nothing_is_rolled_out_until_it_is_corrected(
    fleet, shop, start, rollout
):
    def mount(source):
        volumes = [{"name": "data", source: {"claimName": "data"}}]
        shop.edit(CONFIGS, "web", template={"spec": {"volumes": volumes}})

    def refuses(field):
        result = rollout("status", "web")
        assert result.returncode == 1 and f'unknown field "{field}"' in result.stdout

    start()
    shop.deploy(1)
    shop.reaches(1, "Complete")
    mount("persistentVolumeClam")
    refuses("spec.template.spec.volumes[0].persistentVolumeClam")
    shop.edit(CONFIGS, "web", template={"metadata": {"anotations": {"a": "b"}}})
    refuses("spec.template.metadata.anotations")
    shop.edit(CONFIGS, "web", template={"metadata": {"anotations": None}}, strategy={"typ": "x"})
    mount("persistentVolumeClaim")
    refuses("spec.strategy.typ")
    fleet.kubectl("scale", "dc/web", "--replicas=2")
    assert shop.settles(v1=2)
    shop.edit(CONFIGS, "web", strategy={"typ": None})
    assert rollout("status", "web").returncode == 0
    for pod in pods_of(shop, 2):
        assert pod["spec"]["volumes"][0]["persistentVolumeClaim"] == {"claimName": "data"}
    assert shop.settles(v1=0, v2=2)


def test_status_succeeds_only_once_the_changed_template_runs(shop, start, rollout):
    def select(**labels):
        shop.edit(CONFIGS, "web", template={"spec": {"nodeSelector": labels}})
        return rollout("status", "web")

    start()
    shop.deploy(1)
    shop.reaches(1, "Complete")
    assert select(infra="").returncode == 0
    assert [pod["spec"]["nodeSelector"] for pod in pods_of(shop, 2)] == [{"infra": ""}]
    shop.edit(CONFIGS, "web", triggers=[])
    result = select(infra=None, worker="")
    assert result.returncode == 1 and "no trigger rolls it out" in result.stdout


def test_a_timeout_returns_to_the_last_good_version_which_scales_and_is_never_pruned(
    fleet, shop, start
):
    start()
    shop.deploy(revisionHistoryLimit=0)
    shop.reaches(1, "Complete")
    shop.kubelet.holds = lambda pod: pod["spec"]["containers"][0]["image"] == "bad"
    shop.edit(
        CONFIGS,
        "web",
        strategy={"rollingParams": {"timeoutSeconds": 4}},
        template={"spec": containers("bad")},
    )
    shop.reaches(2, "Failed")
    fleet.kubectl("scale", "dc/web", "--replicas=3")
    assert shop.settles(v1=3, v2=0)
    shop.edit(CONFIGS, "web", strategy={"rollingParams": None}, template={"spec": containers("v3")})
    assert shop.settles(v3=3)


def test_a_custom_strategy_can_have_the_legacy_variables(shop, start):
    manager = start("--legacy-master-env")
    script = "echo $OPENSHIFT_MASTER $KUBERNETES_MASTER $B"
    custom = {
        "image": "old",
        "command": ["sh", "-c", script],
        "environment": [{"name": "B", "value": "2"}],
    }
    shop.deploy(
        strategy={"type": "Custom", "customParams": custom},
        triggers=[{"type": "ImageChange"}, {"type": "ConfigChange"}],
    )
    shop.reaches(1, "Complete")
    assert shop.kubelet.log("web-1-deploy").split() == [
        *["https://kubernetes.default.svc"] * 2,
        "2",
    ]
    assert "--legacy-master-env is deprecated" in manager.log
    assert until(lambda: shop.condition("Supported"))["reason"] == "ImageTriggersNotSupported"


@pytest.fixture
def oc(fleet, tmp_path):
    program = binaries.install("openshift-cli") / "oc"
    flags = [
        f"--kubeconfig={fleet.sandbox.kubeconfig}",
        f"--cache-dir={tmp_path}",
        "-n",
        fleet.namespace,
    ]
    return lambda *args: subprocess.check_output([program, *flags, *args], text=True, timeout=60)


@pytest.mark.full
def test_oc_rollout_latest_cancel_and_history(shop, start, oc):
    start()
    shop.deploy()
    shop.reaches(1, "Complete")
    until(
        lambda: shop.condition("Progressing").get("reason") == "NewReplicationControllerAvailable"
    )
    shop.kubelet.holds = lambda pod: pod["metadata"]["labels"].get("deployment") == "web-2"
    oc("rollout", "latest", "dc/web")
    shop.reaches(2, "Running")
    until(lambda: shop.get(CONTROLLERS, "web-2").get("status", {}).get("replicas"))
    oc("rollout", "cancel", "dc/web")
    shop.reaches(2, "Failed")
    assert not shop.get(PODS, "web-2-deploy")
    assert shop.settles(v1=2, v2=0)
    history = [line.split()[:2] for line in oc("rollout", "history", "dc/web").splitlines()]
    assert history[2:4] == [["1", "Complete"], ["2", "Failed"]]
    assert names.WAITING_SINCE not in shop.notes(2)

    shop.kubelet.holds = lambda pod: False
    oc("rollout", "retry", "dc/web")
    shop.reaches(2, "Complete")
    assert shop.settles(v1=0, v2=2)


def test_a_deployer_pod_that_is_deleted_is_not_made_again(shop, start):
    start()
    shop.kubelet.holds = lambda pod: True
    shop.deploy()
    shop.reaches(1, "Pending")
    shop.delete(PODS, "web-1-deploy")
    shop.reaches(1, "Failed")
    assert shop.notes(1)[names.REASON] == "deployer pod no longer exists"


def test_a_rollout_outlasts_a_passing_403(relay, shop, start, tmp_path):
    left = {"GET": 8, "POST": 3, "PATCH": 3}

    def forbids(request):
        left[request.method] -= 1
        return 403 if left[request.method] >= 0 else None

    relay.fault = forbids
    (tmp_path / "pod").write_text(relay.kubeconfig.read_text())
    start()
    shop.deploy(strategy={"type": "Recreate", "recreateParams": {"pre": hook("true")}})
    until(lambda: shop.notes(1).get(names.PHASE) in ("Complete", "Failed"))
    assert shop.notes(1)[names.PHASE] == "Complete" and len(relay.faulted) == 14


def test_a_custom_strategy_needs_its_parameters(shop):
    with pytest.raises(ApiError, match="a Custom strategy needs customParams"):
        shop.deploy(strategy={"type": "Custom"})


def test_a_quota_that_refuses_the_new_pods_is_named(fleet, shop, start):
    fleet.kubectl("create", "quota", "one", "--hard=pods=1")
    until(lambda: fleet.get("resourcequota", "one").get("status"))
    start()
    shop.deploy()
    until(lambda: "are refused: exceeded quota" in shop.condition("Progressing").get("message", ""))


def test_recreate_can_be_run_in_parts_and_runs_each_hook_once(shop, start, tmp_path):
    start()
    parts = (
        f"tenure deploy --until={each}" for each in ("start", "pre", "0%", "mid", "50%", "100%")
    )
    script = "; ".join(f"{part}; echo {part[22:]} >> order" for part in parts) + "; tenure deploy"
    hooks = {when: hook(f"echo {when}-hook >> order") for when in ("pre", "mid", "post")}
    custom = {"command": ["sh", "-ec", script.replace("tenure", shlex.join(map(str, TENURE)))]}
    shop.deploy(4, strategy={"type": "Recreate", "recreateParams": hooks, "customParams": custom})
    shop.reaches(1, "Complete")
    order = "start pre-hook pre 0% mid-hook mid 50% 100% post-hook"
    assert (tmp_path / "order").read_text().split() == order.split()
    assert re.findall(r"scaling web-1 to (\d)", shop.kubelet.log("web-1-deploy")) == ["1", "2", "4"]


def test_rollout_pause_resume_undo_and_status(shop, start, rollout):
    assert "no DeploymentConfig web" in error_line(rollout("status", "web"))
    start()
    shop.deploy()
    assert rollout("status", "dc/web").stdout.endswith("successfully rolled out\n")
    assert "no such earlier version" in error_line(rollout("undo", "web"))
    assert rollout("pause", "web").returncode == 0
    shop.change("v2")
    assert rollout("status", "web").returncode == 1 and not shop.get(CONTROLLERS, "web-2")
    assert "is paused" in error_line(rollout("undo", "web"))
    assert [rollout(each, "web").returncode for each in ("resume", "status")] == [0, 0]
    assert "it keeps 1, 2" in error_line(rollout("undo", "web", "--to-revision=7"))
    assert [rollout(each, "web").returncode for each in ("undo", "status")] == [0, 0]
    assert shop.settles(v1=0, v2=0, v3=2)
    assert shop.get(CONFIGS, "web")["spec"]["template"]["spec"] == containers("v1")


def test_a_sharded_deployer_rolls_out_through_the_stop_of_a_replica(shop, start, tenure_sandbox):
    flags = [
        "--shards=2",
        f"--kubeconfig={tenure_sandbox.kubeconfig}",
        f"--leader-elect-resource-namespace={shop.namespace}",
        "--lock=x",
    ]
    first = start(*flags)
    shop.deploy()
    shop.reaches(1, "Complete")
    start(*flags).logs("bucket-1")
    shop.change("v2")
    assert first.stop() == 0
    shop.reaches(2, "Complete")
    assert shop.kubelet.runs == ["web-1-deploy", "web-2-deploy"]
