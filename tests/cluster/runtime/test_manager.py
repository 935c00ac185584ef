"""`tenure.Manager`, through an operator that runs as its users' do."""

import json
import re
import signal
import sys
import textwrap
from pathlib import Path

import pytest
from support import widgets
from support.fleet import LONG, SHORT, tenure
from support.ports import free_port
from support.waiting import succeeds, until

from tenure import Manager, TenureError

OPERATOR = str(Path(widgets.__file__).with_name("widget_operator.py"))
GROUP = "manager.example.com"
# For a test that brings its own reconciler.
PROGRAM = """
import asyncio, contextlib, os, sys, tenure
namespace, group, *flags = sys.argv[1:]
manager = tenure.Manager(f"{namespace}/job", namespace=namespace)
@manager.controller(f"widgets.{group}", workers=1)
async def reconcile(obj, ctx):
    # One write, so that no line of the log can land in the middle of it.
    os.write(1, f"did reconcile {obj['metadata']['name']}\\n".encode())
%s
manager.main(flags)
"""


@pytest.fixture(scope="module")
def crd(tenure_sandbox):
    widgets.install_crd(tenure_sandbox, GROUP)


@pytest.fixture
def start(fleet, crd):
    def start(name, *flags, group=GROUP, kubeconfig=None, body=None):
        port, program = free_port(), [OPERATOR]
        if body:
            program = ["-c", PROGRAM % textwrap.indent(textwrap.dedent(body), "    ")]
        argv = [sys.executable, *program, fleet.namespace, group, "--identity", name, *LONG, *flags]
        argv += ["--kubeconfig", kubeconfig or fleet.sandbox.kubeconfig]
        return fleet.launch([*argv, "--listen", f"127.0.0.1:{port}"], port=port)

    return start


def apply(fleet, name, group=GROUP, **spec):
    fleet.kubectl("apply", "-f", "-", input=json.dumps(widgets.widget(group, name, **spec)))


def get(fleet, name, group=GROUP):
    return fleet.get(f"widgets.{group}", name)


def converges(fleet, name, size, group=GROUP):
    return until(lambda: get(fleet, name, group).get("status", {}).get("size") == size)


def test_an_object_follows_its_spec_what_it_owns_and_what_it_watches(fleet, start):
    operator = start("a")
    apply(fleet, "w", size=1, settings="colours")
    converges(fleet, "w", 1)
    assert operator.log.count("did reconcile w") == operator.log.count("w example.com/widget")
    assert get(fleet, "w")["status"]["conditions"][0]["status"] == "True"
    (owner,) = fleet.get("secret", "w")["metadata"]["ownerReferences"]
    assert (owner["uid"], owner["controller"]) == (get(fleet, "w")["metadata"]["uid"], True)

    fleet.kubectl("delete", "secret", "w", "--wait=false")
    until(lambda: succeeds(fleet.get, "secret", "w"))
    fleet.kubectl("create", "configmap", "colours", "--from-literal=colour=red")
    until(lambda: "colour" in fleet.get("secret", "w")["data"])
    until(lambda: "the Secret is up to date" in fleet.kubectl("describe", f"widgets.{GROUP}", "w"))
    assert (
        fleet.kubectl("get", "events", "--field-selector=reason=Applied", "-oname").count("\n") == 1
    )


def test_the_finalizer_stays_until_the_clean_up_is_done_and_others_stay_for_good(fleet, start):
    operator = start("a")
    apply(fleet, "w", habit="lingers")
    converges(fleet, "w", 0)
    other = '[{"op":"add","path":"/metadata/finalizers/0","value":"example.com/other"}]'
    fleet.kubectl("patch", f"widgets.{GROUP}", "w", "--type=json", "-p", other)
    fleet.kubectl("delete", f"widgets.{GROUP}", "w", "--wait=false")
    until(lambda: operator.log.count("did drop w") > 2)
    assert len(get(fleet, "w")["metadata"]["finalizers"]) == 2
    fleet.kubectl("create", "configmap", "gate")
    until(lambda: get(fleet, "w")["metadata"]["finalizers"] == ["example.com/other"])


def test_bad_objects_back_off_and_hold_up_no_other(fleet, start):
    apply(fleet, "bad", habit="fails")
    apply(fleet, "malformed", size="large")
    apply(fleet, "stuck", habit="waits")
    operator = start("a")
    apply(fleet, "good", size=1)
    converges(fleet, "good", 1)
    operator.logs("malformed failed")

    def waits():
        return [float(w) for w in re.findall(r"/bad failed; next try in ([\d.]+)s", operator.log)]

    until(lambda: len(waits()) >= 5)
    assert waits()[4] > 1
    # Its own status writes did not bring it back early.
    assert get(fleet, "bad")["status"]["tries"] < 10


def test_a_standby_is_warm_ready_and_idle_and_takes_over(fleet, start, relay):
    first = start("a")
    first.logs("successfully acquired")
    second = start("b", kubeconfig=relay.kubeconfig)
    apply(fleet, "w", habit="repeats")
    until(lambda: second.get("/readyz")[0] == 200 and first.log.count("did finish w") > 3)
    metrics = second.get("/metrics")[1]
    for series in (
        'leader_election_master_status{name="job"} 0.0',
        'controller_runtime_reconcile_total{controller="widgets",result="success"} 0.0',
        'workqueue_depth{controller="widgets",name="widgets"} 0.0',
        'rest_client_requests_total{code="200",host="127.0.0.1',
    ):
        assert series in metrics
    assert "did" not in second.log

    path = f"/apis/{GROUP}/v1/namespaces/{fleet.namespace}/widgets"
    assert relay.requests.count(("GET", path)) == 1
    # Only a standby that saw the last renewal may trust the note that comes with the release.
    until(lambda: any(sent == "WATCH" and "leases" in path for sent, path in relay.requests))
    fleet.renewals(1)
    assert first.stop() == 0
    second.logs("did finish w")
    assert second.leader()["isLeader"]
    # The cache is not listed again. A leader only adds a search for objects that left the selector.
    until(lambda: relay.requests.count(("WATCH", path)) > 1)
    assert relay.requests.count(("GET", path)) <= 2


@pytest.mark.parametrize("how", ["SIGTERM", "handover"])
def test_reconciles_drain_before_the_lock_moves(fleet, start, how):
    first = start("a", "--retry-period=30s" if how == "handover" else "--retry-period=500ms")
    apply(fleet, "w", habit="waits")
    first.logs("did reconcile w")
    second = start("b")
    second.logs("is led by")
    if how == "SIGTERM":
        first.signal(signal.SIGTERM)
        fleet.renewals(2)
    else:
        tenure("handover", fleet.lock, "--timeout=3s", "--kubeconfig", fleet.sandbox.kubeconfig)
        first.logs("handing")
    apply(fleet, "late")
    fleet.kubectl("create", "configmap", "gate")
    second.logs("did finish late")
    assert "did finish w" in first.log
    assert "late" not in first.log
    if how == "handover":
        second.stop()
        first.logs("did finish late")
        first.signal(signal.SIGTERM)
    assert first.wait() == 0


def test_on_loss_reconciles_are_cancelled_and_writes_refused(fleet, start, relay):
    operator = start("a", *SHORT, kubeconfig=relay.kubeconfig)
    apply(fleet, "w", habit="overstays")
    operator.logs("did reconcile w")
    relay.fault = lambda request: "hang" if "leases" in request.path else None
    operator.logs("standing by")
    assert "did cancelled w" in operator.log
    assert "did refused w" in operator.log
    assert not succeeds(fleet.get, "secret", "w")

    apply(fleet, "w", size=2)
    relay.heal()
    converges(fleet, "w", 2)


def test_a_crd_that_is_not_there_yet_is_waited_for(fleet, start):
    group = f"{fleet.namespace}.example.com"
    operator = start("a", "--leader-elect=false", group=group)
    operator.logs(f"waiting for widgets.{group}: the cluster does not serve")
    assert operator.get("/readyz")[0] == 503
    widgets.install_crd(fleet.sandbox, group)
    apply(fleet, "w", group, size=1)
    converges(fleet, "w", 1, group)
    assert fleet.kubectl("get", "leases", "-o", "name") == ""
    assert operator.stop() == 0


def test_a_replica_that_cannot_fill_its_caches_does_not_lead(fleet, start, account):
    operator = start("a", kubeconfig=account("*"))
    operator.logs("cannot list configmaps")
    assert 'leader_election_master_status{name="job"} 0.0' in operator.get("/metrics")[1]
    assert fleet.kubectl("get", "leases", "-o", "name") == ""
    assert operator.stop() == 0


def test_an_object_that_never_decoded_gets_no_finalizer(fleet, start):
    apply(fleet, "malformed", size="large")
    start("a").logs("malformed failed")
    assert "finalizers" not in get(fleet, "malformed")["metadata"]


def test_a_new_leader_does_not_work_from_a_cache_that_it_knows_is_behind(fleet, start, relay):
    apply(fleet, "gone")
    first = start("a")
    converges(fleet, "gone", 0)
    second = start("b", kubeconfig=relay.kubeconfig, body="pass")
    second.logs("is led by")
    # Paused, so that it cannot reconnect before the fault is in place.
    second.signal(signal.SIGSTOP)
    relay.refuse()
    relay.heal()
    relay.fault = lambda request: 503 if "widgets" in request.path else None
    second.signal(signal.SIGCONT)
    second.logs("HTTP 503")
    fleet.kubectl("delete", f"widgets.{GROUP}", "gone")
    first.stop()
    second.logs("successfully acquired")
    fleet.renewals(1)
    apply(fleet, "new")
    relay.heal()
    second.logs("did reconcile new")
    assert "did reconcile gone" not in second.log


def test_busy_objects_do_not_starve_a_new_leaders_sweep(fleet, start):
    for name in "abcd":
        apply(fleet, name)
    operator = start("a", body="ctx.requeue(); await asyncio.sleep(0.01)")
    until(lambda: all(f"did reconcile {name}" in operator.log for name in "abcd"))


def test_a_change_during_a_failing_reconcile_is_not_left_to_the_backoff(fleet, start):
    apply(fleet, "w")
    body = """
        tenure.runtime.controller.scheduler.BACKOFF = tenure.backoff.Backoff(300, 300)
        while "labels" not in (await ctx.kube.fresh(obj))["metadata"]:
            await asyncio.sleep(0.02)
        await ctx.kube.set_status(obj, {"labels": obj["metadata"].get("labels", {})})
        raise tenure.TenureError("it fails")
    """
    start("a", body=body).logs("did reconcile w")
    fleet.kubectl("label", f"widgets.{GROUP}", "w", "retry=now")
    until(lambda: get(fleet, "w").get("status") == {"labels": {"retry": "now"}})


def test_a_reconciler_that_ignores_cancellation_cannot_hold_up_the_exit(fleet, start):
    apply(fleet, "w")
    body = """
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Future()
    """
    operator = start("a", "--renew-deadline=599s", "--grace=100ms", body=body)
    operator.logs("did reconcile w")
    assert operator.stop() == 1
    assert "did not stop" in operator.log


def test_an_odd_event_does_not_end_the_manager(fleet, start):
    apply(fleet, "w")
    body = """
        ctx.event(obj, "Odd", chr(0xDC80))
        ctx.event(obj, "Failed", OSError("disk full"))
    """
    operator = start("a", body=body)
    until(lambda: not operator.alive or "disk full" in fleet.kubectl("get", "events"))
    assert operator.stop() == 0


@pytest.mark.parametrize(
    "write",
    ['patch(secret, {"data": {"pin": 1}})', 'apply(secret | {"stringData": {"pin": 73317331}})'],
)
def test_a_refused_secret_is_not_quoted_in_the_log(fleet, start, write):
    fleet.kubectl("create", "secret", "generic", "s", "--from-literal=password=hunter2")
    apply(fleet, "w")
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
    operator = start("a", body=f"secret = {secret}; await ctx.kube.{write}")
    operator.logs("/w failed")
    assert not re.search("aHVudGVyMg|73317331", operator.log)


def test_a_resource_that_cannot_be_watched_is_refused_in_one_line(fleet):
    program = "import tenure; m = tenure.Manager('a/b'); m.cache('componentstatuses'); m.main()"
    operator = fleet.launch(
        [sys.executable, "-c", program, "--kubeconfig", fleet.sandbox.kubeconfig]
    )
    assert operator.wait() == 2
    assert "cannot cache componentstatuses" in operator.log


@pytest.mark.parametrize(
    "options",
    [{"finalizer": "a.io/b"}, {"finalizer": ("", print)}, {"watches": ["secrets"]}],
)
def test_a_misshapen_declaration_is_named(options):
    with pytest.raises(TenureError, match=f"give {next(iter(options))}"):
        Manager("a/b").controller("secrets", **options)
