"""The controller's next step, in states that a sandbox without nodes does not reach."""

import pytest
from support.objects import EPOCH, at, meta

from tenure.deployer import names
from tenure.deployer.objects import Options, deployer_pod, rollout_for
from tenure.deployer.status import status_of
from tenure.deployer.steps import Create, Snapshot, next_step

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
