"""The controller's next step, in states that a sandbox without nodes does not reach."""

import pytest
from support.objects import EPOCH, at, meta

from tenure.deployer import names
from tenure.deployer.objects import Options, deployer_pod, rollout_for
from tenure.deployer.steps import Create, Seen, next_step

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
    step = next_step(Seen(config(), [cancelled], {"web-1-deploy": pod}, EPOCH), OPTIONS)
    assert (step and step.patch["metadata"]["annotations"][names.PHASE]) == (
        "Failed" if fails else None
    )


def test_replicas_added_with_a_new_version_do_not_go_to_the_old_one():
    seen = Seen(config(replicas=20, version=2), [rollout({names.PHASE: "Complete"})], {}, EPOCH)
    assert next_step(seen, OPTIONS) == Create(rollout_for(seen.config, 2))
