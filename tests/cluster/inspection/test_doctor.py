"""`tenure doctor` on a cluster."""

import json
import os
import shlex
import subprocess

import pytest
import yaml
from support import objects
from support.fleet import error_line, tenure, timings
from support.waiting import succeeds, until

# A longer lease with no deputies would be a finding of its own.
UNDER_A_MINUTE = timings(55, 45, 0.5)


@pytest.fixture
def doctor(fleet):
    def doctor(*flags, kubeconfig=None, namespace=fleet.namespace):
        kubeconfig = kubeconfig or fleet.sandbox.kubeconfig
        env = os.environ | {"COLUMNS": "80"}
        return tenure("doctor", "--kubeconfig", kubeconfig, "-n", namespace, *flags, env=env)

    return doctor


def create(fleet, *items):
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    until(lambda: succeeds(fleet.kubectl, "apply", "-f", "-", input=listing))


def candidate(fleet, name, *flags):
    args = ["tenure", "run", "--lock", fleet.lock, *flags]
    return objects.pod(name, fleet.namespace, node=f"node-{name}", args=args)


def slow_lease(fleet, name, duration, renewed=0):
    """A Lease as a holder writes it whose clock is years behind."""
    lease = objects.lease(name, "slow", renewed, fleet.namespace)
    lease["spec"]["leaseDurationSeconds"] = duration
    return lease


def paste(fleet, text):
    """Run the commands of a report, as a shell splits them."""
    script = "\n".join(line for line in text.splitlines() if line.startswith("    "))
    script = script[script.index("    kubectl") :]
    echo = 'kubectl() { printf "%q " "$@"; echo; }\n'
    for line in subprocess.check_output(["bash", "-c", echo + script], text=True).splitlines():
        fleet.sandbox.kubectl(*shlex.split(line))


def test_a_healthy_control_plane_has_no_findings(doctor):
    result = doctor(namespace="kube-system")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "Checked 1 election: no findings.\n"


def test_a_legacy_record_is_found_and_its_fix_cures_it(fleet, doctor):
    fleet.lead("a", *UNDER_A_MINUTE)
    old = objects.legacy("job", "old\x1b[2J", 0, fleet.namespace) | {"data": {"keep": "me"}}
    create(fleet, old)
    (finding,) = json.loads(doctor("-o", "json").stdout)
    keys = "rule object summary evidence fix rootCause objects member node planned recovered"
    assert set(finding) == set(keys.split())
    assert (finding["rule"], finding["object"]) == ("legacy-lock", fleet.lock)
    assert yaml.safe_load(doctor("-o", "yaml").stdout)[0]["fix"] == finding["fix"]

    report = doctor()
    assert report.returncode == 1
    assert "\x1b" not in report.stdout
    assert max(map(len, report.stdout.splitlines())) <= 80
    paste(fleet, report.stdout)
    assert doctor().returncode == 0
    assert fleet.get("configmap")["data"] == {"keep": "me"}


def test_a_candidate_that_cannot_create_its_lock_is_found_and_its_fix_cures_it(fleet, doctor):
    own_credentials = candidate(fleet, "b", "--kubeconfig=/etc/kubeconfig")
    create(fleet, candidate(fleet, "a", "--lock-kind=configmapsleases"), own_credentials)
    (finding,) = json.loads(doctor("-o", "json").stdout)
    assert finding["rule"] == "locked-out"
    assert finding["evidence"] == [
        f"pod a may not get or create or update {resource} [cluster access review]"
        for resource in ("configmaps", "leases")
    ]
    paste(fleet, doctor().stdout)
    until(lambda: doctor().returncode == 0)


def test_a_user_who_may_not_review_access_is_told_so(fleet, doctor, account):
    limited = account("list")
    create(fleet, candidate(fleet, "a"))
    fleet.kubectl("create", "role", "reader", "--verb=list", "--resource=pods,configmaps,endpoints")
    subject = f"--serviceaccount={fleet.namespace}:limited"
    fleet.kubectl("create", "rolebinding", "reader", "--role=reader", subject)
    result = until(lambda: (run := doctor(kubeconfig=limited)).returncode == 0 and run)
    assert f"cannot check the candidates' rights in {fleet.namespace}: forbidden" in result.stderr


def test_a_partial_view_is_never_clean_but_still_gives_its_findings(fleet, doctor, account):
    limited = account("list")
    fleet.lead("a", *UNDER_A_MINUTE)
    blind = doctor("-o", "json", kubeconfig=limited)
    assert (blind.returncode, blind.stdout) == (2, "")
    assert "cannot list configmaps" in blind.stderr

    create(fleet, slow_lease(fleet, "old", duration=1))
    finding = f"expired-lock: {fleet.namespace}/old"
    partial = until(lambda: finding in (run := doctor(kubeconfig=limited)).stdout and run)
    assert partial.returncode == 1


def test_a_slow_clock_is_no_death_and_a_late_fix_cannot_unseat_a_leader(fleet, doctor):
    def expiry():
        return "expired-lock" in (report := doctor().stdout) and report

    create(fleet, slow_lease(fleet, "job", duration=1))
    report = until(expiry)
    assert "delete" not in report

    create(fleet, slow_lease(fleet, "job", duration=600, renewed=2))
    assert [each["rule"] for each in json.loads(doctor("-ojson").stdout)] == ["skewed-clock"]
    with pytest.raises(Exception, match="has been modified"):
        paste(fleet, report)
    assert fleet.get("lease")["spec"]["holderIdentity"] == "slow"

    create(fleet, slow_lease(fleet, "job", duration=1, renewed=4))
    paste(fleet, until(expiry))
    assert doctor().returncode == 0


def test_a_misspelt_namespace_is_not_clean(doctor):
    assert "no namespace nowhere" in error_line(doctor(namespace="nowhere"))


def test_a_workload_tied_to_one_master_is_found_once(fleet, doctor):
    fleet.kubectl("create", "deployment", "old", "--image=none")
    fleet.kubectl("set", "env", "deployment/old", "KUBERNETES_MASTER=https://me:pw@192.0.2.1:8443")
    until(lambda: "KUBERNETES_MASTER" in fleet.kubectl("get", "pods", "-o", "yaml"))
    (finding,) = json.loads(doctor("-o", "json").stdout)
    assert (finding["rule"], finding["object"]) == ("fixed-master", f"{fleet.namespace}/old")
    assert finding["evidence"][0].startswith("Deployment: KUBERNETES_MASTER=https://192.0.2.1:8443")
