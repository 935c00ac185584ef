"""`--label-pod`."""

import pytest
from support.waiting import succeeds, until

LABEL = "example.com/role=leader"


@pytest.fixture
def pods(fleet):
    for name in "ab":
        # A new namespace's ServiceAccount takes a moment.
        until(lambda name=name: succeeds(fleet.kubectl, "run", name, "--image=none"))


def label_is_on(fleet, *names):
    listing = ["get", "pods", "-l", LABEL, "-o", "jsonpath={.items[*].metadata.name}"]
    return until(lambda: fleet.kubectl(*listing).split() == list(names))


def test_the_label_follows_the_leader(fleet, pods):
    first = fleet.lead("a", "--label-pod", LABEL)
    second = fleet.stand_by("b", "--label-pod", LABEL)
    assert label_is_on(fleet, "a")
    first.stop()
    assert label_is_on(fleet, "b")
    second.stop()
    assert label_is_on(fleet)
    assert fleet.get("pod", "a")["metadata"]["labels"] == {"run": "a"}


def test_a_new_leader_clears_a_dead_ones_label_and_any_stray(fleet, pods, tmp_path):
    flags = ["--label-pod", LABEL, "--state-dir", tmp_path / "state"]
    first = fleet.lead("a", *flags)
    label_is_on(fleet, "a")
    first.vanish()
    fleet.lead("b", *flags)
    assert label_is_on(fleet, "b")
    fleet.kubectl("label", "pod", "a", LABEL)
    assert label_is_on(fleet, "b")
    fleet.kubectl("label", "pod", "b", "example.com/role-")
    assert label_is_on(fleet, "b")


def test_another_applications_pods_keep_the_same_label(fleet, pods):
    fleet.kubectl("run", "database", "--image=none", f"--labels={LABEL}")
    flags = [f"--lock={fleet.namespace}/other", "--label-pod", LABEL]
    fleet.start("b", *flags, command=["sleep", "600"])
    assert label_is_on(fleet, "b", "database")
    leader = fleet.lead("a", "--label-pod", LABEL)
    assert label_is_on(fleet, "a", "b", "database")
    leader.logs("the pod database is no replica")
    leader.stop()
    assert label_is_on(fleet, "b", "database")


def test_a_former_leader_that_left_no_mark_loses_the_label(fleet, pods):
    first = fleet.lead("a")
    fleet.kubectl("label", "pod", "a", LABEL)
    fleet.stand_by("b", "--label-pod", LABEL)
    first.stop()
    assert label_is_on(fleet, "b")


def test_a_missing_pod_or_right_is_refused_before_the_lock_is_taken(fleet, account):
    missing = fleet.start("a", "--label-pod", LABEL)
    limited = fleet.start("a", "--label-pod", LABEL, kubeconfig=account("*"))
    assert missing.wait() == limited.wait() == 2
    assert "set POD_NAME" in missing.log
    assert "cannot patch pods" in limited.log
    assert fleet.kubectl("get", "leases", "-o", "name") == ""
