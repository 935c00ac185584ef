"""Admission and conversion webhooks, called by the real API server."""

import base64
import itertools
import json
import ssl
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import msgspec
import pytest
from support.things import GROUP, config, declare, thing
from support.waiting import until

import tenure
from tenure.runtime.webhooks import server
from tenure.runtime.webhooks.certificates import successor
from tenure.testing import Trial


def test_a_mutation_keeps_what_its_type_hides_and_a_failure_leaks_nothing(tenure_sandbox):
    manager = tenure.Manager("guard")
    partial = msgspec.defstruct("Partial", [("data", dict[str, str], {})])
    guarded = manager.cache("configmaps", labels="guarded", type=partial)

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
