"""Admission and conversion webhooks, called by the real API server."""

import base64
import http.client
import itertools
import json
import ssl
import subprocess
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from urllib.parse import urlsplit

import msgspec
import pytest
from support.things import GROUP, config, declare, deployment, pod, thing
from support.waiting import until

import tenure
from tenure.manifests import access
from tenure.runtime.probe import Installation
from tenure.runtime.webhooks import configurations, server
from tenure.runtime.webhooks.certificates import successor
from tenure.testing import Trial


def test_a_mutation_keeps_what_its_type_hides_and_a_failure_leaks_nothing(tenure_sandbox):
    manager = tenure.Manager("guard")
    shape = msgspec.defstruct("Partial", [("data", dict[str, str], {})])
    guarded = manager.cache("configmaps", labels="guarded", type=shape)

    @manager.mutate(guarded)
    def stamp(obj, old, ctx):
        obj.data["version"] = ctx.kube.request("GET", "/version")["major"]

    @manager.validate(guarded, operations=["CREATE", "DELETE"])
    async def check(obj, old):
        if not obj and "keep" in old.data:
            raise tenure.PermanentError("it is to be kept")
        assert not (obj and "bad" in obj.data), "hunter2"

    with Trial(manager, tenure_sandbox, restricted=True) as trial:
        stored = trial.apply(config("a", {"guarded": ""}, keep="") | {"binaryData": {"b": "AA=="}})
        assert (stored["data"]["version"], stored["binaryData"]) == ("1", {"b": "AA=="})
        assert trial.apply(config("unguarded", bad=""))["data"] == {"bad": ""}
        with pytest.raises(tenure.ApiError, match="it is to be kept"):
            trial.delete(stored)
        with pytest.raises(tenure.ApiError, match="raised AssertionError; see the operator's log"):
            trial.apply(config("b", {"guarded": ""}, bad=""))


def test_no_rule_keeps_a_finalizer_from_being_removed(tenure_sandbox):
    (manager, things), frozen = declare(), []
    manager.controller(things, finalizer=("t.test/f", lambda *_: None))(lambda *_: None)
    manager.validate(things, name="freeze")(lambda obj, old: not frozen)
    with Trial(manager, tenure_sandbox) as trial:
        trial.apply(thing())
        trial.settle()
        frozen.append(True)
        with pytest.raises(tenure.ApiError, match="freeze refused it"):
            trial.apply(thing(size=2))
        trial.delete(thing())
        trial.settle()
        assert not trial.list(things)


def test_a_cache_fills_through_its_own_managers_conversions(tenure_sandbox):
    manager, seen = tenure.Manager("disks"), []
    shapes = {unit: msgspec.defstruct(unit, [(unit, int)]) for unit in ("gb", "mb", "kb")}
    gb, mb, kb = (
        manager.crd("Disk", f"{GROUP}/v{number}", spec=shape, storage=number == 1)
        for number, shape in enumerate(shapes.values(), 1)
    )
    manager.convert(gb, mb)(lambda disk: shapes["mb"](disk.spec.gb * 1000))
    manager.convert(mb, gb)(lambda disk: {"spec": {"gb": disk.spec.mb // 1000}})
    manager.convert(mb, kb)(lambda disk: {"spec": {"kb": disk.spec.mb * 1000}})
    manager.convert(kb, mb)(lambda disk: {"spec": {"mb": disk.spec.kb // 1000}})
    manager.controller(kb)(lambda disk, ctx: seen.append(disk.spec.kb))
    with Trial(manager, tenure_sandbox, restricted=True) as trial:
        trial.apply(thing() | {"apiVersion": f"{GROUP}/v2", "kind": "Disk", "spec": {"mb": 2000}})
        trial.settle()
        trial.restart()
        trial.settle()
        assert trial.get(gb, "a").spec.gb == 2
    tenure_sandbox.kubectl("delete", "crd", f"disks.{GROUP}")
    assert seen == [2_000_000] * 2


def test_a_certificate_near_its_end_is_replaced_with_no_failed_call(tenure_sandbox, monkeypatch):
    monkeypatch.setattr(server, "CHECK_PERIOD", 0.1)
    (manager, things), sizes = declare(), itertools.count()
    manager.validate(things, name="allow")(lambda obj, old: None)
    with Trial(manager, tenure_sandbox) as trial:
        first = trial.get("secrets", "things-webhook")
        aged = successor(None, "127.0.0.1", datetime.now(UTC) - timedelta(days=300))
        # The replica must renew this, and the API server must trust what it serves throughout.
        trial.patch(first, {"data": aged.data})

        def renewed():
            trial.apply(thing(size=next(sizes)))
            chain = trial.get("secrets", "things-webhook")["data"]["tls.crt"]
            name = f"validatingwebhookconfiguration/things.{trial.namespace}"
            (webhook,) = json.loads(tenure_sandbox.kubectl("get", name, "-ojson"))["webhooks"]
            trusted = base64.b64decode(webhook["clientConfig"]["caBundle"])
            served = ssl.get_server_certificate(
                urlsplit(webhook["clientConfig"]["url"]).netloc.split(":")
            )
            new = base64.b64decode(chain)
            return new != aged.chain and new in trusted and served.encode() == new

        until(renewed)


def test_an_object_from_before_a_rule_still_gets_its_finalizer(tenure_sandbox):
    (manager, things), seen = declare(), []
    manager.controller(things, finalizer=("t.test/f", lambda *_: None))(lambda o, _: seen.append(o))
    manager.validate(things, name="never", operations=["UPDATE"])(lambda obj, old: False)
    with Trial(manager, tenure_sandbox) as trial:
        trial.apply(thing())
        trial.settle()
    assert seen[0].metadata.finalizers == ["t.test/f"]


def test_neither_a_label_nor_a_scale_gets_past_a_webhook(tenure_sandbox):
    manager, things = declare()
    manager.validate("pods", name="no-pods")(lambda obj, old: False)
    manager.validate(things, name="small")(lambda obj, old: obj.spec.size < 5)

    @manager.mutate(manager.cache("deployments.apps", labels="capped"))
    def cap(obj, old):
        obj["spec"]["replicas"] = min(obj["spec"]["replicas"], 0)

    with Trial(manager, tenure_sandbox, restricted=True) as trial:

        def scale(what, replicas):
            kubectl = partial(tenure_sandbox.kubectl, "-n", trial.namespace)
            kubectl("scale", what, f"--replicas={replicas}")
            return json.loads(kubectl("get", what, "-ojson"))["spec"]

        with pytest.raises(tenure.ApiError, match="no-pods refused it"):
            trial.apply(pod("things", labels={"app.kubernetes.io/name": "things"}))
        trial.apply(thing())
        assert scale(f"things.{GROUP}/a", 4) == {"size": 4}
        with pytest.raises(Exception, match="small refused it"):
            scale(f"things.{GROUP}/a", 5)
        for name in ("capped", "free"):
            body = deployment(name) | {"metadata": {"name": name, "labels": {name: ""}}}
            trial.apply(body | {"spec": body["spec"] | {"paused": True}})
        assert [scale(f"deployment/{name}", 3)["replicas"] for name in ("capped", "free")] == [0, 3]


@pytest.mark.full
def test_only_the_operators_own_objects_pass_while_no_replica_runs(tenure_sandbox):
    manager, kubectl = tenure.Manager("op"), tenure_sandbox.kubectl
    for resource in ("pods", "deployments.apps", "replicasets.apps"):
        manager.validate(resource, name=resource.partition(".")[0])(lambda obj, old: None)
    with Trial(tenure.Manager("idle"), tenure_sandbox) as trial:
        home, admissions = trial.namespace, manager.declarations.admissions
        for each in access.rights(home, "op", Installation(manager, home, "").grants()):
            trial.apply(each)
        # The Service does not exist, so every call fails before anything is dialled.
        address = configurations.behind_service("op", home)
        ((_, made),) = configurations.configurations(admissions, "op", home, [home], address)
        trial.apply(made)

        def is_refused(obj):
            try:
                trial.apply(obj)
            except tenure.ApiError as error:
                return "failed calling webhook" in str(error)

        marks, names = {"app.kubernetes.io/name": "op"}, itertools.count()
        until(lambda: is_refused(pod(f"p{next(names)}", labels=marks)))
        assert is_refused(deployment("other") | {"metadata": {"name": "other", "labels": marks}})
        own = deployment("op")
        own["spec"]["template"]["metadata"]["labels"] |= marks
        own["spec"]["template"]["spec"]["serviceAccountName"] = "op"
        until(lambda: not is_refused(own))
        kubectl("-n", home, "scale", "deployment/op", "--replicas=2")
        until(lambda: kubectl("-n", home, "get", "pods", "-lapp=op", "-oname").count("pod/") == 2)


def test_a_webhook_knows_its_sender_warns_and_may_be_skipped(tenure_sandbox, caplog):
    (manager, things), seen = declare(), []
    manager.mutate(things, name="broken", failure_policy="Ignore")(lambda obj, old: 1 / 0)

    @manager.validate(things)
    def note(obj, old, ctx):
        seen.append(ctx.request)
        ctx.warn("size is\nobsolete")

    with Trial(manager, tenure_sandbox) as trial:
        trial.apply(thing())
        command = [
            tenure_sandbox.directory / "bin" / "kubectl",
            f"--kubeconfig={tenure_sandbox.kubeconfig}",
        ]
        command += ["-n", trial.namespace, "--as=ann", "--as-group=system:masters"]
        command += ["label", f"things.{GROUP}/a", "a=b", "--dry-run=server"]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "Warning: size is obsolete" in said
    assert "the webhook broken was skipped: it raised ZeroDivisionError" in said
    last = seen[-1]
    assert (last.user, last.operation, last.dry_run) == ("ann", "UPDATE", True)
    assert "system:masters" in last.groups
    assert "stay registered" not in caplog.text


def registered(sandbox, trial):
    name = f"validatingwebhookconfiguration/things.{trial.namespace}"
    return json.loads(sandbox.kubectl("get", name, "-ojson"))["webhooks"][0]["clientConfig"]


def test_a_review_past_a_limit_is_refused_and_the_next_is_answered(tenure_sandbox):
    manager, things = declare()
    manager.validate(things, name="allow")(lambda obj, old: None)

    def post(obj, length=None):
        tls = ssl.create_default_context(cadata=base64.b64decode(where["caBundle"]).decode())
        url = urlsplit(where["url"])
        body = '{"apiVersion": "v1", "kind": "R", "request": {"uid": "1", "object": ' + obj + "}}"
        with closing(http.client.HTTPSConnection(url.netloc, context=tls)) as connection:
            connection.request("POST", url.path, body, {"Content-Length": length or len(body)})
            return connection.getresponse().read().decode()

    with Trial(manager, tenure_sandbox) as trial:
        where = registered(tenure_sandbox, trial)
        assert "the limit is 8 MiB" in post("{}", 21 * 2**20)
        assert "250000 mappings and lists" in post("[" + "{}," * 300_000 + "{}]")
        assert "nested too deeply" in post('{"a":' * 5000 + "1" + "}" * 5000)
        assert trial.apply(thing())


@pytest.mark.full
def test_a_mounted_certificate_gets_a_new_authority_with_no_failed_call(
    tenure_sandbox, monkeypatch, tmp_path
):
    old, new = (successor(None, "127.0.0.1", datetime.now(UTC)) for _ in range(2))
    (manager, things), sizes, start = declare(), itertools.count(), server.WebhookServer.__init__

    def mount(certificate):
        (folder := tmp_path / str(next(sizes))).mkdir()
        for name, content in certificate.data.items():
            (folder / name).write_bytes(base64.b64decode(content))
        (tmp_path / "next").symlink_to(folder)
        (tmp_path / "next").rename(tmp_path / "mounted")

    def start_mounted(self, declarations, options, access):
        start(self, declarations, replace(options, webhook_cert_dir=tmp_path / "mounted"), access)

    def renewed():
        trial.apply(thing(size=next(sizes)))
        address = urlsplit(registered(tenure_sandbox, trial)["url"]).netloc.split(":")
        return ssl.get_server_certificate(address).encode() == new.chain

    monkeypatch.setattr(server, "CHECK_PERIOD", 0.1)
    monkeypatch.setattr(server.WebhookServer, "__init__", start_mounted)
    manager.validate(things, name="allow")(lambda obj, old: None)
    mount(old)
    with Trial(manager, tenure_sandbox) as trial:
        mount(new)
        until(renewed)
        trusted = base64.b64decode(registered(tenure_sandbox, trial)["caBundle"])
        assert trusted == new.chain + old.chain
