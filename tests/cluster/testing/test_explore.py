"""`explore` on operators with known bugs, and on their repaired twins."""

import asyncio
import re
import secrets
import time
from contextlib import suppress
from functools import partial

import pytest
from support.published_bugs import BUGS, create, create_and_delete, namesake_that_loses_its_volume
from support.things import config, declare, deployment, thing

import tenure
from tenure.testing import explore

each_bug = pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug[0].__name__)


@each_bug
def test_a_published_bug_is_found(tenure_sandbox, bug):
    build, story, case, report = bug
    with pytest.raises(AssertionError, match=re.escape(report)):
        explore(partial(build, False), tenure_sandbox, story, only=case)


@each_bug
def test_its_repaired_twin_passes(tenure_sandbox, bug):
    build, story, _, _ = bug
    result = explore(partial(build, True), tenure_sandbox, story)
    assert {name.partition(":")[0] for name in result.passed} >= {"crash", "lost", "late", "rest"}
    assert not result.not_reached


def test_deleting_by_name_spares_a_namesake(tenure_sandbox):
    build = partial(namesake_that_loses_its_volume, False)
    assert explore(build, tenure_sandbox, create_and_delete, only="namesake:*").passed


def test_only_a_conflict_that_reaches_the_operator_is_a_case(tenure_sandbox):
    manager, things = declare()

    @manager.controller(things)
    async def reconcile(obj, ctx):
        if not await ctx.kube.get("configmaps", "c"):
            made = await ctx.kube.apply(config("c", step="1"), owner=obj)
            made = await ctx.kube.patch(made, {"data": {"step": "2"}})
            with suppress(tenure.ApiError):
                await ctx.kube.replace(made | {"data": {"step": "3"}})

    with pytest.raises(AssertionError, match=r"(?s)1 of 1 cases.*conflict refused: replace"):
        explore(manager, tenure_sandbox, create, only="conflict:*")


def test_a_report_names_the_write_and_reruns_alone_and_can_be_accepted(tenure_sandbox, monkeypatch):
    build = partial(BUGS[1][0], False)
    with pytest.raises(AssertionError) as raised:
        explore(build, tenure_sandbox, create, only="crash:*")
    assert re.search(
        r"crash after: apply configmaps external, at \S+bugs.py:\d+", str(raised.value)
    )
    (case,) = re.findall(r"TENURE_CASE=(\S+) pytest", str(raised.value))
    monkeypatch.setenv("TENURE_CASE", case)
    result = explore(build, tenure_sandbox, create, accept=["ConfigMap/internal"])
    assert (result.accepted, result.passed) == ([case], [])


def test_random_names_and_values_are_learnt_but_a_second_child_is_not(tenure_sandbox):
    def build(careful):
        manager, things = declare()

        @manager.controller(things)
        def reconcile(obj, ctx):
            made = careful and ctx.kube.list("configmaps", obj.metadata.namespace, labels="child")
            if not obj.status.note:
                child = config(f"c-{secrets.token_hex(4)}", {"child": "a"}, at=str(time.time()))
                obj.status.note = (made or [ctx.kube.create(child, owner=obj)])[0]["metadata"][
                    "name"
                ]
                ctx.kube.set_status(obj, obj.status)

        return manager

    assert explore(partial(build, True), tenure_sandbox, create, only="lost:*").passed
    with pytest.raises(
        AssertionError, match=r"(?s)test_explore.py:\d+.*ConfigMap/\*2 is left over"
    ):
        explore(partial(build, False), tenure_sandbox, create, only="lost:create:*")


def test_a_reconcile_that_changes_something_at_rest_is_found(tenure_sandbox):
    manager, things = declare()

    @manager.controller(things)
    async def reconcile(obj, ctx):
        await ctx.kube.apply(config("login", password=secrets.token_hex()), owner=obj)

    with pytest.raises(AssertionError, match="configmaps/login is changed again"):
        explore(manager, tenure_sandbox, create, only="rest")


class Cloud:
    def __init__(self):
        self.passwords = {}

    async def create(self, name):
        await asyncio.sleep(0)
        return self.passwords.setdefault(name, secrets.token_hex())

    def reset(self, name):
        self.passwords[name] = secrets.token_hex()
        return self.passwords[name]

    def drop(self, name):
        self.passwords.pop(name, None)


def cloud_operator(reconcile):
    """Returns the manager, and a function that gives a story its fake."""
    (manager, things), held = declare(), []

    async def drop(obj, ctx):
        held[-1].drop(obj.metadata.uid)

    @manager.controller(things, finalizer=("tenure.test/cloud", drop))
    async def call(obj, ctx):
        await reconcile(obj, ctx, held[-1])

    return manager, lambda trial: held.append(trial.outside(Cloud()))


def test_a_service_that_a_retry_orphans_is_found(tenure_sandbox):
    async def reconcile(obj, ctx, cloud):
        if not obj.status.size:
            await cloud.create(obj.metadata.uid + "-again" * (obj.metadata.uid in cloud.passwords))
            await ctx.kube.patch(obj, {"status": {"size": 1}}, subresource="status")

    manager, supply = cloud_operator(reconcile)
    with pytest.raises(AssertionError, match=r"passwords/<the uid of a deleted Thing>-again is"):
        explore(
            manager, tenure_sandbox, lambda t: supply(t) or create_and_delete(t), only="lost:cr*"
        )


async def test_a_password_that_parts_from_its_copy_is_found_by_an_async_story(tenure_sandbox):
    async def reconcile(obj, ctx, cloud):
        # After a write whose answer was lost, the retry can come before the cache shows it.
        if not (await ctx.kube.fresh(obj)).get("status", {}).get("size"):
            password = cloud.reset(obj.metadata.uid)
            if not await ctx.kube.get("configmaps", "login"):
                await ctx.kube.apply(config("login", password=password), owner=obj)
            await ctx.kube.patch(obj, {"status": {"size": 1}}, subresource="status")

    async def story(trial):
        supply(trial)
        await trial.apply(thing())

    manager, supply = cloud_operator(reconcile)
    with pytest.raises(
        AssertionError, match=r"1 of 3 cases(?s:.*)login.data.password no longer matches"
    ):
        explore(manager, tenure_sandbox, story, only="lost:*explore.py*")


def test_a_case_that_does_not_exist_is_refused(tenure_sandbox):
    with pytest.raises(tenure.TenureError, match="no case crash:nothing"):
        explore(partial(BUGS[1][0], True), tenure_sandbox, create, only="crash:nothing")


def test_a_fakes_parts_and_a_password_inside_a_string_are_followed(tenure_sandbox):
    class Sdk:
        def __init__(self):
            self.logins = Cloud()

    (manager, things), held = declare(), []

    @manager.controller(things)
    async def reconcile(obj, ctx):
        if not obj.status.size:
            url = f"pg://ann:{held[-1].logins.reset('ann')}@db"
            if not await ctx.kube.get("configmaps", "login"):
                await asyncio.gather(ctx.kube.apply(config("login", url=url), owner=obj))
            await ctx.kube.patch(obj, {"status": {"size": 1}}, subresource="status")

    def story(trial):
        held.append(trial.outside(Sdk()))
        create(trial)

    with pytest.raises(AssertionError, match=r"(?s)1 of 3.*explore.py:\d+\n.*url no longer match"):
        explore(manager, tenure_sandbox, story, only="crash:*")


def test_a_long_requeue_and_a_workloads_status_are_no_difference(tenure_sandbox):
    (manager, things), asked = declare(), set()

    @manager.controller(things)
    async def reconcile(obj, ctx):
        await ctx.kube.apply(deployment("web"), owner=obj)
        if obj.metadata.uid not in asked:
            asked.add(obj.metadata.uid)
            return ctx.requeue("30s")
        return await ctx.kube.apply(config("ready"), owner=obj)

    assert len(explore(manager, tenure_sandbox, create_and_delete, only="crash:*").passed) == 2
    assert explore(manager, tenure_sandbox, create, only="rest").passed


def test_a_story_that_would_never_run_is_refused(tenure_sandbox):
    with pytest.raises(tenure.TenureError, match="returned a coroutine"):
        explore(declare()[0], tenure_sandbox, lambda trial: asyncio.sleep(0))
