"""`tenure run` while the API is healthy."""

import json
import os
import re
import shlex
import signal

import psutil
import pytest
from support.fleet import SHORT, dead, error_line, tenure, timings
from support.ports import free_port
from support.relay import write_kubeconfig
from support.waiting import until


def test_sigterm_releases_to_a_standby_and_leaves_client_gos_trail(fleet):
    first = fleet.lead("a")
    second = fleet.stand_by("b")
    assert fleet.get()["spec"]["leaseTransitions"] == 0

    assert first.stop() == 0
    old, new = fleet.stint(1), fleet.stint(2)
    spec = fleet.get()["spec"]
    assert re.fullmatch(r"b_[0-9a-f]{16}", new.holder)
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == (new.holder, 1)
    assert f"attempting to acquire leader lease {fleet.lock}..." in first.log
    assert f"successfully acquired lease {fleet.lock}" in first.log
    for event in (f"{old.holder} stopped leading", f"{new.holder} became leader"):
        until(lambda event=event: event in fleet.kubectl("describe", "lease", "job"))

    second.stop()
    spec = fleet.get()["spec"]
    assert (spec["holderIdentity"], spec["leaseDurationSeconds"]) == ("", 1)
    assert spec["leaseTransitions"] == 1


def test_a_crash_kills_the_leftovers_releases_and_gives_the_status(fleet):
    first = fleet.lead("a", habits=["daemon"])
    fleet.stand_by("b")
    until(lambda: len(fleet.stint(1).pids) == 2)
    pids = fleet.stint(1).pids

    os.kill(pids["work"], signal.SIGKILL)
    assert fleet.stint(2).name == "b"
    assert dead(pids["daemon"])
    assert first.wait() == 137


def test_the_lease_is_renewed_while_the_command_drains(fleet):
    first = fleet.lead("a", habits=["drains"])
    fleet.stand_by("b")
    first.signal(signal.SIGHUP)
    first.signal(signal.SIGTERM)
    until(lambda: {"SIGHUP", "SIGTERM"} <= set(fleet.stint(1).pids))
    fleet.renewals(2)
    assert len(fleet.stints()) == 1

    first.signal(signal.SIGUSR2)
    assert first.wait() == 7
    assert fleet.stint(2).name == "b"


def test_a_command_that_ignores_sigterm_is_killed_after_the_grace(fleet):
    first = fleet.lead("a", "--grace=300ms", habits=["stubborn", "daemon"])
    fleet.stand_by("b")
    assert first.stop() == 137
    assert fleet.stint(2).name == "b"
    assert all(map(dead, fleet.stint(1).pids.values()))


def test_the_command_gets_its_surroundings_unchanged_and_any_signal(fleet):
    script = "env; kill -HUP $$; trap 'exit 9' ALRM; echo ready; while :; do sleep 0.05; done"
    replica = fleet.start("a", command=["/bin/sh", "-c", script], under=["nohup", "env", "-i"])
    replica.logs("\nready")
    replica.signal(signal.SIGALRM)
    assert replica.wait() == 9
    assert "LC_CTYPE" not in replica.log


def test_a_standby_leaves_quietly(fleet):
    fleet.lead("a")
    assert fleet.stand_by("b").stop() == 0
    assert fleet.get()["spec"]["holderIdentity"] == fleet.stint(1).holder


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_the_command_does_not_outlive_its_supervisor(fleet, number):
    first = fleet.lead("a", *SHORT, habits=["stubborn", "daemon"])
    second = fleet.stand_by("b", *SHORT)
    first.signal(number)
    assert fleet.stint(2).name == "b"
    assert all(map(dead, fleet.stint(1).pids.values()))

    if number == signal.SIGSTOP:
        first.signal(signal.SIGCONT)
        first.logs("standing by")
        second.stop()
        assert fleet.stint(3).name == "a"


def test_the_command_does_not_outlive_its_watchdog(fleet):
    first = fleet.lead("a", habits=["stubborn", "daemon"])
    fleet.stand_by("b")
    until(lambda: len(fleet.stint(1).pids) == 2)
    first.watchdog.kill()
    assert fleet.stint(2).name == "b"
    assert all(map(dead, fleet.stint(1).pids.values()))
    assert first.wait() == 137


def test_a_stopped_watchdog_still_ends_the_command(fleet, relay):
    first = fleet.lead("a", *SHORT, habits=["stubborn", "daemon"], kubeconfig=relay.kubeconfig)
    fleet.stand_by("b", *SHORT)
    first.watchdog.suspend()
    relay.black_hole()
    assert fleet.stint(2).name == "b"
    assert all(map(dead, fleet.stint(1).pids.values()))


def test_a_standby_replaces_a_dead_watchdog(fleet):
    first = fleet.lead("a")
    second = fleet.stand_by("b")
    second.watchdog.kill()
    second.logs("the watchdog ended")
    first.stop()
    assert fleet.stint(2).name == "b"


def test_it_works_as_pid_1(fleet):
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    first = fleet.lead("a", habits=["daemon"], under=container)
    fleet.stand_by("b")
    (init,) = psutil.Process(first.process.pid).children()
    init.terminate()
    assert first.wait() == 0
    assert fleet.stint(2).name == "b"


def test_every_replica_says_who_leads(fleet):
    first = fleet.lead("a", listen=True)
    sidecar = fleet.stand_by("b", "--log-format=json", "--grace=100ms", listen=True, command=[])
    term = fleet.stint(1)
    assert first.leader().items() >= {"isLeader": True, "token": term.token}.items()
    expected = {"lock": fleet.lock, "holder": term.holder, "name": "a", "isLeader": False}
    assert sidecar.leader().items() >= expected.items()
    for replica, status in ((first, 1), (sidecar, 0)):
        assert replica.get("/healthz")[0] == replica.get("/readyz")[0] == 200
        metrics = replica.get("/metrics")[1]
        assert f'leader_election_master_status{{name="job"}} {status}.0' in metrics
        assert 'leader_election_slowpath_total{name="job"}' in metrics

    first.stop()
    until(lambda: sidecar.leader()["isLeader"])
    assert sidecar.stop() == 0
    assert fleet.get()["spec"]["holderIdentity"] == ""
    assert {json.loads(line)["lock"] for line in sidecar.log.splitlines()} == {fleet.lock}


def test_what_others_put_on_the_lock_is_kept_and_is_no_loss(fleet):
    fleet.lead("a")
    fleet.kubectl("label", "lease", "job", "team=billing")
    fleet.kubectl("annotate", "lease", "job", "note=kept")
    fleet.renewals(2)
    metadata = fleet.get()["metadata"]
    assert (metadata["labels"]["team"], metadata["annotations"]["note"]) == ("billing", "kept")
    assert len(fleet.stints()) == 1


def test_a_standby_at_rest_sends_nothing(fleet, relay):
    fleet.lead("a")
    fleet.stand_by("b", *timings(600, 400, 60), kubeconfig=relay.kubeconfig)
    until(lambda: relay.count("WATCH") and relay.count("PUT"))
    sent = len(relay.requests)
    fleet.renewals(3)
    assert len(relay.requests) == sent


def test_without_watch_or_event_rights_it_polls_and_leads(fleet, account):
    first = fleet.lead("a")
    second = fleet.stand_by("b", kubeconfig=account("get", "update"))
    second.logs("cannot watch leases.coordination.k8s.io")
    first.stop()
    assert fleet.stint(2).name == "b"
    second.logs("cannot create events")
    fleet.renewals(1)
    assert len(fleet.stints()) == 2


def test_the_role_printed_for_missing_rights_is_enough(fleet, account):
    kubeconfig = account()
    line = error_line(tenure("run", "--lock", fleet.lock, "--kubeconfig", kubeconfig, "--", "true"))
    assert f"cannot get leases.coordination.k8s.io in namespace {fleet.namespace}" in line
    for command in line.partition("This Role fixes it: ")[2].split(" && "):
        fleet.sandbox.kubectl(*shlex.split(command)[1:])

    first = fleet.lead("a", kubeconfig=kubeconfig)
    second = fleet.stand_by("b", kubeconfig=kubeconfig)
    first.stop()
    assert fleet.stint(2).name == "b"
    assert "leases.coordination.k8s.io" not in first.log + second.log


def test_a_standby_that_could_not_take_over_says_so_at_once(fleet, account):
    fleet.lead("a")
    second = fleet.stand_by("b", kubeconfig=account("get", "watch"))
    second.logs("cannot update leases.coordination.k8s.io")
    assert second.alive


def test_a_missing_namespace_is_named(tenure_sandbox):
    flags = ["--lock", "nowhere/job", "--kubeconfig", tenure_sandbox.kubeconfig]
    result = tenure("run", *flags, "--", "true")
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].endswith("kubectl create namespace nowhere")


def test_a_cluster_that_is_down_gets_one_line(tenure_sandbox, tmp_path):
    server = f"https://127.0.0.1:{free_port()}"
    kubeconfig = write_kubeconfig(tmp_path / "config", tenure_sandbox, server=server)
    line = error_line(tenure("run", "--lock", "a/b", "--kubeconfig", kubeconfig, "--", "true"))
    assert f"cannot reach {server}: connection refused" in line


def test_a_port_in_use_is_refused_before_the_lock_is_taken(fleet):
    taken = fleet.sandbox.servers[0].removeprefix("https://")
    replica = fleet.start("a", "--listen", taken)
    assert replica.wait() == 2
    assert f"cannot listen on {taken}" in replica.log
    assert fleet.kubectl("get", "leases", "-o", "name") == ""
