"""Subresources, typed objects, strict writes, and caches that show our own writes."""

import dataclasses
from datetime import UTC, datetime, timedelta

import msgspec
import pydantic
import pytest
from support.things import GROUP, config, declare, pod, thing
from support.waiting import succeeds, until

import tenure
from tenure.kube.client import Client
from tenure.testing import Trial


@pytest.fixture
def once(tenure_sandbox):
    """Runs `body(thing, kube, cache)` as one reconcile in a thread, and raises what it raises."""

    def once(body):
        (manager, things), ended = declare(), []
        cache = manager.cache("configmaps", labels="of in (a,b),!hidden")

        @manager.controller(things)
        def reconcile(obj, ctx):
            if not ended:
                ended.append(None)
                try:
                    body(obj, ctx.kube, cache)
                except BaseException as error:
                    ended[0] = error

        with Trial(manager, tenure_sandbox) as trial:
            trial.apply(thing())
            trial.settle()
        (error,) = ended
        if error:
            raise error

    return once


def test_a_cache_shows_our_creations_and_deletions_at_once(once):
    def body(obj, kube, cache):
        for number in range(30):
            made = kube.create(config("c", {"of": "a"}, n=str(number)))
            assert [each["data"] for each in cache.list()] == [{"n": str(number)}]
            kube.delete(made)
            assert cache.keys() == []
        kube.create(config("other", {"of": "a", "hidden": ""}))
        assert cache.keys() == []

    once(body)


def test_scale_and_other_subresources(once):
    def body(obj, kube, _):
        assert kube.scale(obj, 4)["spec"] == {"replicas": 4}
        scale = kube.get(f"things.{GROUP}", "a", subresource="scale")
        kube.replace(obj, subresource="scale", body=scale | {"spec": {"replicas": 5}})
        assert kube.fresh(obj, subresource="scale")["spec"] == {"replicas": 5}
        assert kube.fresh(obj)["spec"] == {"size": 5}
        assert kube.request("GET", "/version")["major"] == "1"
        with pytest.raises(tenure.TenureError, match="not an API path"):
            kube.request("GET", "@elsewhere/version")

    once(body)


def test_evictions_and_tokens(once):
    def body(obj, kube, _):
        until(lambda: succeeds(kube.create, pod("a")))
        old, eviction = kube.get("pods", "a"), {"apiVersion": "policy/v1", "kind": "Eviction"}
        kube.create(eviction | {"metadata": {"name": "a"}})
        kube.create(pod("a"))
        kube.evict(old)
        assert kube.get("pods", "a")
        kube.evict("a")
        kube.evict("a")
        assert not kube.get("pods", "a")
        assert kube.token("default", audiences=["vault"]).count(".") == 2
        token, expiry = kube.token("default", expires="20m", with_expiry=True)
        assert token.count(".") == 2
        assert timedelta(minutes=19) < expiry - datetime.now(UTC) <= timedelta(minutes=20)
        with pytest.raises(tenure.ApiError, match='pods "a" not found'):
            kube.exec("a", ["true"])

    once(body)


def test_an_eviction_that_meets_a_conflict_is_no_success(once, monkeypatch):
    request = Client.request

    async def contended(self, method, path, **options):
        # The server answers so when it loses the race for a disruption budget too often.
        if path.endswith("/eviction"):
            details = {"kind": "poddisruptionbudgets"}
            raise tenure.ApiError(409, {"reason": "Conflict", "details": details})
        return await request(self, method, path, **options)

    def body(obj, kube, _):
        until(lambda: succeeds(kube.create, pod("a")))
        for given in ("a", kube.get("pods", "a")):
            with pytest.raises(tenure.ApiError, match="409"):
                kube.evict(given)

    monkeypatch.setattr(Client, "request", contended)
    once(body)


def test_an_object_is_applied_as_it_was_read(once):
    def body(obj, kube, _):
        kube.create(config("c", a="1"))
        read = kube.get("configmaps", "c")
        assert "managedFields" in read["metadata"]
        assert kube.apply(read | {"data": {"a": "2"}})["data"] == {"a": "2"}
        obj.spec.size = 3
        assert kube.apply(obj)["spec"] == {"size": 3}

    once(body)


def test_a_misspelt_field_is_an_error_in_every_write(once):
    def body(obj, kube, _):
        made, secret = kube.create(config("c")), config("s") | {"kind": "Secret"}
        for write in (
            lambda: kube.create(config("d") | {"dtaa": {}}),
            lambda: kube.apply(config("d") | {"dtaa": {}}),
            lambda: kube.replace(made | {"dtaa": {}}),
            lambda: kube.patch(obj, {"spec": {"dtaa": 1}}),
            lambda: kube.set_status(obj, {"dtaa": 1}),
            lambda: kube.create(secret | {"dtaa": {"a": "hunter2"}}),
            lambda: kube.apply(secret | {"dtaa": {"a": "hunter2"}}),
        ):
            with pytest.raises(tenure.ApiError, match="dtaa") as raised:
                write()
            assert "hunter2" not in str(raised.value)

    once(body)


class StructStatus(msgspec.Struct):
    conditions: list[tenure.Condition] = []
    note: str | None = None


class ModelStatus(pydantic.BaseModel):
    conditions: list[tenure.Condition] = []
    note: str | None = None


@dataclasses.dataclass
class PlainStatus:
    conditions: list[tenure.Condition] = dataclasses.field(default_factory=list)
    note: str | None = None


@pytest.mark.parametrize("shape", [StructStatus, ModelStatus, PlainStatus])
def test_each_library_gives_a_schema_and_a_typed_status(tenure_sandbox, shape):
    manager = tenure.Manager("typed")
    cache = manager.crd("Typed", f"{GROUP}/v1", spec=shape, status=shape)

    @manager.controller(cache, skip_own_status=False)
    async def reconcile(obj, ctx):
        tenure.set_condition(obj.status, "Ready", True, "Done")
        obj.status.note = obj.spec.note
        await ctx.kube.set_status(obj, obj.status)

    with Trial(manager, tenure_sandbox) as trial:
        for note in ("a", None):
            trial.apply(thing() | {"kind": "Typed", "spec": {"note": note} if note else {}})
            trial.settle()
            status = trial.get(cache, "a").status
            assert (type(status), status.note, status.conditions[0].status) == (shape, note, "True")
