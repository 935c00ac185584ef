"""The controller's next step, in states that a sandbox without nodes does not reach."""

import pytest
from support.objects import EPOCH, at, meta

from tenure.deployer import names
from tenure.deployer.mistakes import mistake_in
from tenure.deployer.objects import Options, deployer_pod, hook_pod, rollout_for
from tenure.deployer.status import status_of
from tenure.deployer.steps import Create, Snapshot, next_step
from tenure.deployer.templates import same_template

OPTIONS = Options("tenure", legacy_master_env=False)


def config(replicas=2, version=1):
    spec = {
        "replicas": replicas,
        "template": {"spec": {"containers": [{"name": "a", "image": "a"}]}},
    }
    return meta("DeploymentConfig", "web", "ns", uid="1") | {
        "spec": spec,
        "status": {"latestVersion": version},
    }


def rollout(notes):
    made = rollout_for(config(), 1)
    made["metadata"]["uid"], made["spec"]["replicas"] = "2", 2
    made["metadata"]["annotations"] |= notes
    return made


@pytest.mark.parametrize(("ago", "fails"), [(5, False), (60, True)])
def test_a_cancel_does_not_wait_for_ever_on_a_dead_node(ago, fails):
    cancelled = rollout({names.PHASE: "Running", names.CANCELLED: "true"})
    pod = deployer_pod(cancelled, config(), OPTIONS)
    pod["metadata"]["deletionTimestamp"] = at(-ago)
    step = next_step(Snapshot(config(), [cancelled], {"web-1-deploy": pod}, EPOCH), OPTIONS)
    assert (step and step.patch["metadata"]["annotations"][names.PHASE]) == (
        "Failed" if fails else None
    )


def test_replicas_added_with_a_new_version_do_not_go_to_the_old_one():
    state = Snapshot(
        config(replicas=20, version=2), [rollout({names.PHASE: "Complete"})], {}, EPOCH
    )
    assert next_step(state, OPTIONS) == Create(rollout_for(state.config, 2))


def test_a_config_without_an_image_says_why_nothing_happens():
    state = Snapshot(config(version=0), [], {}, EPOCH)
    del state.config["spec"]["template"]["spec"]["containers"][0]["image"]
    assert next_step(state, OPTIONS) is None
    assert status_of(state)["conditions"][-1]["message"] == "the container a has no image; set one"


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("500m", 0.5, True),
        ("1Gi", "1024Mi", True),
        ("1k", "1e3", True),
        ("1E", "1e18", True),
        ("1G", "1Gi", False),
        ("1m", "1M", False),
    ],
)
def test_quantities_are_compared_by_value_and_nothing_else_is(one, other, same):
    def resources(amount):
        return {"spec": {"containers": [{"resources": {"limits": {"cpu": amount}}}]}}

    assert same_template(resources(one), resources(other)) == same
    assert not same_template(*({"labels": {"limits": each}} for each in (one, other)))


@pytest.mark.parametrize(
    ("strategy", "available", "enough"),
    [("Rolling", 1, False), ("Rolling", 7, False), ("Rolling", 8, True), ("Recreate", 9, False)],
)
def test_available_needs_all_but_the_pods_that_may_be_unavailable(strategy, available, enough):
    done = rollout({names.PHASE: "Complete"}) | {"status": {"availableReplicas": available}}
    state = Snapshot(config(replicas=10), [done], {}, EPOCH)
    state.config["spec"]["strategy"] = {"type": strategy}
    assert status_of(state)["conditions"][0]["status"] == str(enough)


def test_a_paused_config_is_not_scaled_but_a_failed_rollout_is_undone():
    good = rollout({names.PHASE: "Complete", names.REPLICAS: "3"})
    state = Snapshot(config(replicas=9), [good], {}, EPOCH)
    state.config["spec"]["paused"] = True
    assert next_step(state, OPTIONS) is None
    state.rollouts.append(rollout({names.PHASE: "Failed", names.VERSION: "2"}))
    assert next_step(state, OPTIONS).patch["spec"] == {"replicas": 3}


def test_a_hook_needs_a_container_name_only_among_several():
    made, hook = rollout({}), {"failurePolicy": "Abort", "execNewPod": {"command": ["x"]}}
    assert hook_pod(made, config(), "pre", hook)["spec"]["containers"][0]["image"] == "a"
    made["spec"]["template"]["spec"]["containers"].append({"name": "b", "image": "b"})
    assert hook_pod(made, config(), "pre", hook) is None


@pytest.mark.parametrize(
    ("ago", "container_ready", "cancels"), [(5, True, False), (70, True, True), (70, False, False)]
)
def test_a_deployer_on_a_dead_node_is_cancelled_after_a_grace(ago, container_ready, cancels):
    running = rollout({names.PHASE: "Running"})
    pod = deployer_pod(running, config(), OPTIONS)
    pod["status"] = {
        "phase": "Running",
        "conditions": [
            {"type": "Ready", "status": "False", "lastTransitionTime": at(-ago)},
            {"type": "ContainersReady", "status": str(container_ready)},
        ],
    }
    step = next_step(Snapshot(config(), [running], {"web-1-deploy": pod}, EPOCH), OPTIONS)
    assert bool(step and step.patch["metadata"]["annotations"][names.CANCELLED]) == cancels


def failing(config, rollout, *pods):
    by_name = {pod["metadata"]["name"]: pod for pod in pods}
    step = next_step(Snapshot(config, [rollout], by_name, EPOCH), OPTIONS)
    return step.patch["metadata"]["annotations"][names.REASON]


def test_a_crashing_hook_that_is_evicted_from_a_dead_node_cancels_the_rollout():
    running = rollout({names.PHASE: "Running"})
    hook = hook_pod(
        running, config(), "pre", {"failurePolicy": "Retry", "execNewPod": {"command": []}}
    )
    hook["metadata"]["deletionTimestamp"] = at(-60)
    deployer = deployer_pod(running, config(), OPTIONS) | {"status": {"phase": "Running"}}
    assert failing(config(), running, deployer, hook).startswith(
        "pod web-1-hook-pre is on the node"
    )


def test_a_refused_deployer_pod_leaves_its_cause_behind():
    refused = config()
    condition = {"type": "Progressing", "reason": names.CREATE_ERROR, "message": "exceeded quota"}
    refused["status"]["conditions"] = [condition]
    assert failing(refused, rollout({names.WAITING_SINCE: "1"})).endswith("exceeded quota")


def test_the_runtimes_own_words_stay_out_of_the_status():
    running = rollout({names.PHASE: "Running"})
    pod = deployer_pod(running, config(), OPTIONS)
    pod["metadata"]["creationTimestamp"] = at(-5)
    said = {"message": "exec: psql://me:hunter2@db"}
    states = (
        {"terminated": said | {"reason": "StartError"}},
        {"waiting": said | {"reason": "RunContainerError"}},
    )
    pod["status"] = {
        "phase": "Failed",
        "containerStatuses": [{"name": "a", "state": each} for each in states],
    }
    reason = failing(config(), running, pod)
    assert "StartError" in reason and "RunContainerError" in reason and "hunter2" not in reason


def test_the_size_to_which_a_pause_returns_is_kept_current():
    good = rollout({names.PHASE: "Complete", names.REPLICAS: "10"})
    failed = rollout({names.PHASE: "Failed", names.VERSION: "2"})
    step = next_step(Snapshot(config(), [good, failed], {}, EPOCH), OPTIONS)
    assert step.patch["metadata"]["annotations"] == {names.REPLICAS: "2"}


def claim(**spec):
    return {"volumes": [{"ephemeral": {"volumeClaimTemplate": {"spec": {"a": 1} | spec}}}]}


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ({"nodeSelector": {"infra": ""}}, {"nodeSelector": {"worker": ""}}, False),
        ({"nodeSelector": {"infra": ""}}, {}, False),
        ({"metadata": {"labels": {"a": ""}}}, {}, False),
        ({"annotations": {"sizeLimit": "1k"}}, {"annotations": {"sizeLimit": "1000"}}, False),
        ({"csi": {"volumeAttributes": {"ro": ""}}}, {"csi": {"volumeAttributes": {}}}, False),
        ({"namespaceSelector": {}}, {}, False),
        ({"labelSelector": {"matchLabels": {}}}, {}, False),
        ({"args": [""]}, {"args": []}, False),
        ({"automountServiceAccountToken": False}, {}, False),
        (claim(storageClassName=""), claim(), False),
        ({"metadata": {"creationTimestamp": None, "labels": {}}}, {}, True),
        ({"resources": {"limits": {}}, "securityContext": {}, "env": []}, {}, True),
        ({"env": [{"name": "A", "value": ""}]}, {"env": [{"name": "A"}]}, True),
        ({"emptyDir": {"medium": ""}}, {"emptyDir": {}}, True),
        ({"emptyDir": {"sizeLimit": "1Gi"}}, {"emptyDir": {"sizeLimit": "1024Mi"}}, True),
    ],
)
def test_an_empty_value_starts_a_rollout_where_it_means_something(one, other, same):
    before, after = config(), config()
    before["spec"]["template"]["spec"] |= one
    after["spec"]["template"]["spec"] |= other
    done = rollout_for(before, 1)
    done["metadata"]["annotations"][names.PHASE], done["spec"]["replicas"] = "Complete", 2
    step = next_step(Snapshot(after, [done], {}, EPOCH), OPTIONS)
    assert (step and step.patch["status"]["latestVersion"]) == (None if same else 2)


def mid(**action):
    hook = {"failurePolicy": "Abort", "execNewPod": {"command": ["x"]} | action}
    return {"strategy": {"type": "Recreate", "recreateParams": {"mid": hook}}}


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"replica": 3}, '"spec.replica"'),
        ({"strategy": {"recreateParam": {}}}, '"spec.strategy.recreateParam"'),
        ({"strategy": {"rollingParams": {"mid": {}}}}, '"spec.strategy.rollingParams.mid"'),
        ({"triggers": [{"type": "ConfigChanged"}]}, 'trigger type "ConfigChanged"'),
        (mid(env=[{"name": "A", "valeu": "secret"}]), 'execNewPod.env[0].valeu"'),
        (mid(volumes=["dta"]), 'volume "dta" in the mid hook'),
    ],
)
def test_a_misspelling_outside_the_template_stops_even_a_requested_rollout(spec, named):
    state = Snapshot(config(), [], {}, EPOCH)
    state.config["spec"] |= spec
    assert next_step(state, OPTIONS) is None
    assert named in status_of(state)["conditions"][-1]["message"]


def test_the_fields_that_openshift_fills_in_are_no_mistake():
    exported = config()
    amounts = {"intervalSeconds": 1, "updatePeriodSeconds": 1, "timeoutSeconds": 600}
    amounts["post"] = {"failurePolicy": "Abort", "tagImages": [{"containerName": "a"}]}
    exported["spec"] |= {
        "strategy": {"rollingParams": amounts, "resources": {}, "activeDeadlineSeconds": 21600},
        "triggers": [{"type": "ImageChange", "imageChangeParams": {"automatic": True}}],
        "test": False,
    }
    assert not mistake_in(exported)


@pytest.mark.parametrize(
    ("strategy", "when", "grows"),
    [("Recreate", "mid", False), ("Recreate", "pre", True), ("Rolling", "post", True)],
)
def test_the_old_version_waits_for_a_recreates_hook_on_a_silent_node(strategy, when, grows):
    good = rollout({names.PHASE: "Complete"})
    failed = rollout({names.PHASE: "Failed", names.VERSION: "2"})
    good["spec"]["replicas"] = failed["spec"]["replicas"] = 0
    failed["metadata"]["uid"] = "3"
    pod = hook_pod(failed, config(), when, mid()["strategy"]["recreateParams"]["mid"])
    pod["metadata"]["deletionTimestamp"] = at(-3600)
    state = Snapshot(config(), [good, failed], {}, EPOCH, running=[pod])
    state.config["spec"]["strategy"] = {"type": strategy}
    step = next_step(state, OPTIONS)
    assert (step and step.patch["spec"]) == ({"replicas": 2} if grows else None)


def test_the_divisor_that_a_typed_client_adds_is_no_change():
    assert same_template({"ref": {"resource": "x"}}, {"ref": {"resource": "x", "divisor": "0"}})
