"""`manager.run()`, lifespans and `while_leading` tasks, in this process against a real cluster."""

import asyncio
import secrets
import signal

import pytest
from support.waiting import eventually

import tenure
from tenure.kube.client import MERGE_PATCH, Client
from tenure.kube.config import load_config


def config_map(name):
    metadata = {"namespace": "default", "name": name, "labels": {"test": name}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


@pytest.fixture
def name():
    return f"hooks-{secrets.token_hex(4)}"


def test_a_manager_runs_its_hooks_and_runs_again_on_another_loop(tenure_sandbox, name):
    manager, story, tokens = tenure.Manager(f"default/{name}", namespace="default"), [], []
    maps = manager.cache("configmaps", labels=f"test={name}", indexes={"all": lambda _: ["all"]})

    @manager.lifespan
    async def lifespan(ctx):
        assert await ctx.kube.get("namespaces", "default")
        with pytest.raises(tenure.TenureError, match="may only read"):
            await ctx.kube.create(config_map(name))
        story.append("set up")
        yield
        lease = await ctx.kube.get("leases.coordination.k8s.io", name, "default")
        story.append(f"cleaned up, held by {lease['spec'].get('holderIdentity') or 'nobody'}")

    @manager.while_leading
    async def task(ctx):
        story.append("leading")
        tokens.append(ctx.term.token)
        try:
            await ctx.kube.apply(config_map(name))
            story.append("written")
            await asyncio.Future()
        finally:
            await ctx.kube.delete(config_map(name))
            story.append("deleted")

    @manager.controller(maps)
    async def reconcile(obj, ctx):
        assert maps.keys("all", "all") == [tenure.key_of(obj)]
        story.append("reconciled")

    async def run_once():
        handler = signal.getsignal(signal.SIGTERM)
        running = asyncio.create_task(manager.run(kubeconfig=tenure_sandbox.kubeconfig))
        await eventually(lambda: {"written", "reconciled"} <= {*story} or running.done())
        assert signal.getsignal(signal.SIGTERM) is handler
        with pytest.raises(tenure.TenureError, match="already running"):
            await manager.run()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    for _ in range(2):
        story.clear()
        asyncio.run(run_once())
        assert story[:2] == ["set up", "leading"]
        assert sorted(story[2:-2]) == ["reconciled", "written"]
        assert story[-2:] == ["deleted", "cleaned up, held by nobody"]
    assert tokens[0] < tokens[1]


async def test_a_lost_term_cancels_the_task_and_raises(tenure_sandbox, name):
    manager = tenure.Manager("elsewhere")
    path = f"/apis/coordination.k8s.io/v1/namespaces/default/leases/{name}"
    terms = []

    @manager.while_leading
    async def give_the_lock_away(ctx):
        terms.append(ctx.term)
        async with Client(load_config(tenure_sandbox.kubeconfig)) as client:
            theft = {"spec": {"holderIdentity": "another"}}
            await client.request("PATCH", path, body=theft, content_type=MERGE_PATCH)
        await asyncio.Future()

    with pytest.raises(tenure.LeadershipLost, match=f"no longer leading default/{name}"):
        await manager.run(
            lock=f"default/{name}", on_loss="exit", kubeconfig=tenure_sandbox.kubeconfig
        )
    assert [term.remaining for term in terms] == [0]
