"""`ctx.kube` loses no data. Reconcilers run in this process, against the real API server."""

import asyncio
import copy
import itertools
import json
import secrets
from contextlib import asynccontextmanager

import msgspec
import pytest
from support import widgets
from support.relay import write_kubeconfig
from support.things import deployment
from support.waiting import eventually, succeeds, until

import tenure
from tenure.backoff import Backoff
from tenure.kube.client import APPLY_PATCH, MERGE_PATCH, Client
from tenure.kube.config import load_config
from tenure.runtime.controller import scheduler
from tenure.sandbox import Sandbox

GROUP = "writes.example.com"
WIDGETS = f"widgets.{GROUP}"


class Meta(msgspec.Struct):
    name: str
    resourceVersion: str


class Size(msgspec.Struct):
    size: int = 0


class Widget(msgspec.Struct):
    apiVersion: str
    kind: str
    metadata: Meta
    spec: Size
    status: Size = msgspec.field(default_factory=Size)


@pytest.fixture(scope="module")
def sandbox():
    flags = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]
    with Sandbox(api_server_flags=flags) as sandbox:
        widgets.install_crd(sandbox, GROUP)
        yield sandbox


class Cluster:
    """A namespace with the widget `w`, and somebody else who writes there."""

    def __init__(self, sandbox, client):
        self.sandbox, self.client, self.name = sandbox, client, f"w-{secrets.token_hex(4)}"
        self.widget = f"/apis/{GROUP}/v1/namespaces/{self.name}/widgets/w"
        self.child = f"/api/v1/namespaces/{self.name}/configmaps/c"

    async def get(self, path):
        return await self.client.request("GET", path)

    async def create(self, path, body):
        return await self.client.request("POST", path.rpartition("/")[0], body=body)

    async def patch(self, path, body, kind=MERGE_PATCH, **params):
        return await self.client.request("PATCH", path, body=body, content_type=kind, params=params)

    @asynccontextmanager
    async def running(self, reconcile, kubeconfig=None, cache=(), **options):
        manager = tenure.Manager("job", namespace=self.name)
        manager.controller(manager.cache(WIDGETS, **dict(cache)), **options)(reconcile)
        path = kubeconfig or self.sandbox.kubeconfig
        running = asyncio.create_task(manager.run(leader_elect=False, kubeconfig=path, grace=0))
        try:
            yield
        finally:
            running.cancel()
            await asyncio.wait([running])

    async def once(self, body, **options):
        """Run `body(widget, kube)` as one reconcile, and raise what it raises."""
        ran = []

        async def reconcile(obj, ctx):
            if not ran:
                ran.append(asyncio.ensure_future(body(obj, ctx.kube)))

        async with self.running(reconcile, **options):
            await eventually(lambda: ran)
            await asyncio.wait(ran)
        return ran[0].result()


@pytest.fixture
async def cluster(sandbox):
    async with Client(load_config(sandbox.kubeconfig)) as client:
        cluster = Cluster(sandbox, client)
        await cluster.create("/api/v1/namespaces/", {"metadata": {"name": cluster.name}})
        await cluster.create(cluster.widget, widgets.widget(GROUP, "w", size=1, colour="red"))
        yield cluster


def child(**data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": data}


@pytest.mark.parametrize("duplicate", [lambda obj: obj, copy.deepcopy])
async def test_replacing_metadata_alone_keeps_the_rest(cluster, duplicate):
    async def label(widget, kube):
        await kube.fresh(widget)
        widget = duplicate(widget)
        widget["metadata"]["labels"] = {"a": "b"}
        return await kube.replace(widget)

    stored = await cluster.once(label, cache={"metadata_only": True})
    assert stored["metadata"]["labels"] == {"a": "b"}
    assert stored["spec"] == {"size": 1, "colour": "red"}


@pytest.mark.parametrize("duplicate", [lambda obj: obj, copy.deepcopy, msgspec.to_builtins])
async def test_replacing_a_typed_object_keeps_what_the_type_omits(cluster, duplicate):
    async def grow(widget, kube):
        widget.spec.size = 2
        return await kube.replace(duplicate(widget))

    assert (await cluster.once(grow, cache={"type": Widget}))["spec"] == {
        "size": 2,
        "colour": "red",
    }


@pytest.mark.parametrize("duplicate", [lambda obj: obj, lambda obj: json.loads(json.dumps(obj))])
async def test_editing_what_metadata_alone_hides_erases_nothing_however_often(cluster, duplicate):
    async def assign(widget, kube):
        return await kube.replace(duplicate(widget) | {"spec": {"size": 2}})

    async def by_default(widget, kube):
        widget.setdefault("spec", {})
        return await kube.replace(duplicate(widget))

    for edit in (assign, assign, by_default):
        stored = await cluster.once(edit, cache={"metadata_only": True})
        assert stored["spec"] == {"size": 2, "colour": "red"}


async def test_a_whole_copy_drops_a_field_beside_an_owns_of_its_kind(cluster):
    async def drop(widget, kube):
        del widget["spec"]
        return await kube.replace(copy.deepcopy(widget))

    assert "spec" not in await cluster.once(drop, owns=[WIDGETS])


async def test_a_copy_of_unknown_origin_erases_nothing(cluster):
    async def drop(widget, kube):
        whole = await kube.fresh(widget)
        del whole["spec"]["colour"]
        with pytest.raises(tenure.TenureError, match=r"may have been read without spec\.colour"):
            await kube.replace(json.loads(json.dumps(whole)))
        return await kube.replace(copy.deepcopy(whole))

    assert (await cluster.once(drop, cache={"type": Widget}))["spec"] == {"size": 1}


async def test_a_key_that_leaves_string_data_leaves_the_secret(cluster):
    async def revoke(widget, kube):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
        await kube.apply(secret | {"stringData": {"kept": "é", "revoked": "b"}})
        return await kube.apply(secret | {"stringData": {"kept": "é"}})

    assert (await cluster.once(revoke))["data"] == {"kept": "w6k="}


async def test_a_whole_copy_can_still_drop_a_field(cluster):
    async def drop(widget, kube):
        whole = await kube.fresh(widget)
        del whole["spec"]
        return await kube.replace(whole)

    assert "spec" not in await cluster.once(drop, cache={"metadata_only": True})


async def test_applying_a_partial_copy_does_not_prune_what_it_hides(cluster):
    await cluster.once(lambda _, kube: kube.apply(widgets.widget(GROUP, "w", shape="round")))
    for cache in ({"metadata_only": True}, {"type": Widget}):
        with pytest.raises(tenure.TenureError, match="does not show spec"):
            await cluster.once(lambda widget, kube: kube.apply(widget), cache=cache)


async def test_a_stale_status_keeps_what_was_written_meanwhile(cluster):
    async def report(widget, kube):
        theirs = {"backup": "done", "conditions": [{"type": "Saved", "status": "True"}]}
        await cluster.patch(f"{cluster.widget}/status", {"status": theirs})
        status = widget.setdefault("status", {"phase": "Starting"})
        tenure.set_condition(status, "Ready", True, "Fine")
        await kube.set_status(widget, status)
        del status["phase"]
        stored = (await kube.set_status(widget, status))["status"]
        with pytest.raises(tenure.ApiError, match=r"changed status\.backup too"):
            await kube.set_status(widget, status | {"backup": "started"})
        return stored

    status = await cluster.once(report)
    assert status.keys() == {"backup", "conditions"}
    assert [each["type"] for each in status["conditions"]] == ["Saved", "Ready"]


@pytest.mark.parametrize("cache", [{"metadata_only": True}, {"type": Widget}])
@pytest.mark.parametrize("status", [{"size": 0}, Size(0)])
async def test_a_status_keeps_what_its_copy_hides(cluster, cache, status):
    await cluster.patch(f"{cluster.widget}/status", {"status": {"backup": "done"}})
    stored = await cluster.once(lambda widget, kube: kube.set_status(widget, status), cache=cache)
    assert stored["status"] == {"backup": "done", "size": 0}


async def test_controllers_keep_each_others_fields_and_prune_the_first_releases(cluster):
    owner = await cluster.get(cluster.widget)
    old = child(a="0", old="0")
    reference = {"apiVersion": owner["apiVersion"], "kind": "Widget", "name": "w"}
    old["metadata"]["ownerReferences"] = [
        reference | {"uid": owner["metadata"]["uid"], "controller": True}
    ]
    await cluster.patch(cluster.child, old, APPLY_PATCH, fieldManager="job")
    for name in "aba":
        stored = await cluster.once(
            lambda widget, kube, name=name: kube.apply(child(**{name: "1"}), owner=widget),
            name=name,
            owns=["configmaps"],
        )
    assert stored["data"] == {"a": "1", "b": "1"}
    assert stored["metadata"]["ownerReferences"][0]["blockOwnerDeletion"]


@pytest.mark.parametrize("past", ["created", "owned", "applied", "untracked"])
async def test_adoption_takes_the_previous_writers_fields_and_no_others(cluster, past):
    old = child(a="1", b="1", stale="1")
    if past == "owned":
        uid = (await cluster.get(cluster.widget))["metadata"]["uid"]
        owner = {"apiVersion": f"{GROUP}/v1", "kind": "Widget", "name": "w", "uid": uid}
        old["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    if past == "applied":
        await cluster.patch(cluster.child, old, APPLY_PATCH, fieldManager="old")
    else:
        await cluster.create(cluster.child, old)
    if past == "untracked":
        await cluster.patch(cluster.child, {"metadata": {"managedFields": [{}]}})
    edit = {"metadata": {"labels": {"team": "x"}}, "data": {"theirs": "1"}}
    await cluster.patch(cluster.child, edit, fieldManager="user")

    async def adopt(widget, kube):
        await kube.apply(child(a="2", b="1"), owner=widget, adopt=True)
        return await kube.apply(child(a="2"), owner=widget, adopt=True)

    stored = await cluster.once(adopt, owns=["configmaps"])
    unknown = {"stale": "1"} if past == "untracked" else {}
    assert stored["data"] == {"a": "2", "theirs": "1"} | unknown
    assert stored["metadata"]["labels"] == {"team": "x"}


@pytest.mark.parametrize("scaled", [3, 5])
async def test_adoption_leaves_the_replicas_to_an_autoscaler(cluster, scaled):
    path, old = f"/apis/apps/v1/namespaces/{cluster.name}/deployments/d", deployment("d")
    old["spec"]["replicas"] = 3
    old["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "STALE", "value": "1"}]
    await cluster.create(path, old)
    await cluster.patch(f"{path}/scale", {"spec": {"replicas": scaled}}, fieldManager="autoscaler")

    async def adopt(widget, kube):
        return await kube.apply(deployment("d"), owner=widget, adopt=True)

    spec = (await cluster.once(adopt))["spec"]
    assert spec["replicas"] == scaled
    assert "env" not in spec["template"]["spec"]["containers"][0]


async def test_an_owner_takes_only_what_it_may(cluster):
    await cluster.create(cluster.child, child(theirs="1"))
    other = await cluster.create(cluster.widget, widgets.widget(GROUP, "x") | {"spec": {}})

    async def claim(widget, kube):
        with pytest.raises(tenure.TenureError, match="adopt=True"):
            await kube.apply(child(a="1"), owner=widget)
        assert (await cluster.get(cluster.child))["data"] == {"theirs": "1"}
        await kube.apply(child(a="1"), owner=widget, adopt=True)
        with pytest.raises(tenure.TenureError, match="belongs to the Widget w"):
            await kube.apply(child(a="2"), owner=other, adopt=True)
        space = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "never"}}
        for write in (kube.apply, kube.create):
            with pytest.raises(tenure.TenureError, match="has no namespace"):
                await write(space, owner=widget)

    await cluster.once(claim, cache={"fields": "metadata.name=w"})


def with_rights(cluster, folder, *roles):
    """A kubeconfig that may watch widgets, and has `roles`: a resource, its verbs and any names."""

    def kubectl(*args):
        return cluster.sandbox.kubectl("-n", cluster.name, *args)

    kubectl("create", "serviceaccount", "a")
    for number, (resource, verbs, *names) in enumerate([*roles, (WIDGETS, "list,watch")]):
        rule = [f"--resource={resource}", f"--verb={verbs}"]
        kubectl("create", "role", f"r{number}", *rule, *(f"--resource-name={n}" for n in names))
        account = f"--serviceaccount={cluster.name}:a"
        kubectl("create", "rolebinding", f"r{number}", f"--role=r{number}", account)
    token = kubectl("create", "token", "a").strip()
    path = write_kubeconfig(folder / "config", cluster.sandbox, token=token)
    until(lambda: succeeds(kubectl, "--kubeconfig", path, "auth", "can-i", "list", WIDGETS))
    return path


async def test_a_refused_read_of_one_name_costs_no_other_its_version(cluster, tmp_path):
    roles = ("configmaps", "create,patch", "other"), ("configmaps", "get,update", "c")
    await cluster.create(cluster.child, child(kept="1"))

    class Labelled(msgspec.Struct):
        apiVersion: str
        kind: str
        metadata: dict

    async def both(widget, kube):
        await kube.apply(child() | {"metadata": {"name": "other"}})
        return await kube.replace(Labelled("v1", "ConfigMap", {"name": "c", "labels": {"a": "b"}}))

    stored = await cluster.once(both, kubeconfig=with_rights(cluster, tmp_path, *roles))
    assert (stored["data"], stored["metadata"]["labels"]) == ({"kept": "1"}, {"a": "b"})


async def test_a_type_without_a_version_replaces_only_what_it_has_seen(cluster):
    class Name(msgspec.Struct):
        name: str

    class Unversioned(msgspec.Struct):
        metadata: Name
        spec: Size

    async def overtaken(widget, kube):
        for widget.spec.size in (2, 3):
            await kube.replace(widget)
        await cluster.patch(cluster.widget, {"spec": {"size": 9}})
        await kube.patch(widget, {"metadata": {"labels": {"a": "b"}}})
        with pytest.raises(tenure.ApiError, match="has been modified"):
            await kube.replace(widget)

    await cluster.once(overtaken, cache={"type": Unversioned})
    assert (await cluster.get(cluster.widget))["spec"] == {"size": 9, "colour": "red"}


@pytest.mark.parametrize("owns", [[], ["deployments.apps"]])
async def test_many_writers_of_a_busy_deployment_meet_no_conflict(cluster, owns):
    path = f"/apis/apps/v1/namespaces/{cluster.name}/deployments/web"

    async def meddle():
        for number in itertools.count():
            await cluster.patch(path, {"metadata": {"annotations": {"n": str(number)}}})

    async def crowd(widget, kube):
        web = await kube.apply(deployment("web"), owner=widget)
        meddling = asyncio.create_task(meddle())
        try:
            async with asyncio.timeout(20):
                await asyncio.gather(
                    *(kube.patch(web, {"metadata": {"labels": {f"w{n}": ""}}}) for n in range(8)),
                    kube.apply(deployment("web"), owner=widget),
                    kube.scale(web, 3),
                )
                stored = await kube.fresh(web)
                assert (len(stored["metadata"]["labels"]), stored["spec"]["replicas"]) == (8, 3)
                await kube.delete(web)
        finally:
            meddling.cancel()
        assert not await kube.fresh(web)

    await cluster.once(crowd, owns=owns)


async def test_a_role_that_may_only_patch_its_children_still_writes_them(cluster, tmp_path):
    path = with_rights(cluster, tmp_path, ("configmaps", "create,patch"))

    async def twice(widget, kube):
        await kube.apply(child(a="1"), owner=widget)
        return await kube.apply(child(a="2"), owner=widget)

    stored = await cluster.once(twice, kubeconfig=path)
    assert stored["data"] == {"a": "2"}
    assert "blockOwnerDeletion" not in stored["metadata"]["ownerReferences"][0]


async def test_apply_stores_every_character(cluster):
    odd = [*range(0xA1), 0x2028, 0x2029, 0xFEFF, 0xFFFD, 0xFFFE, 0xFFFF, 0x1F600, 0x10FFFF]
    data = {f"k{code}": f"a {chr(code)} b\\{chr(code)}" for code in odd}
    assert (await cluster.once(lambda _, kube: kube.apply(child(**data))))["data"] == data


@pytest.mark.parametrize("cache", [{}, {"metadata_only": True}])
async def test_only_somebody_elses_change_cuts_a_backoff_short(cluster, monkeypatch, caplog, cache):
    monkeypatch.setattr(scheduler, "BACKOFF", Backoff(300, 300))
    tries = []

    async def reconcile(widget, ctx):
        tries.append(widget["metadata"]["generation"])
        if len(tries) == 1:
            await cluster.patch(cluster.widget, {"spec": {"size": 2}})
        await ctx.kube.patch(widget, {"metadata": {"annotations": {"try": str(len(tries))}}})
        await ctx.kube.set_status(widget, {"try": len(tries)})
        await ctx.kube.apply(child(tries=str(len(tries))), owner=widget)
        raise tenure.TenureError("it fails")

    async with cluster.running(reconcile, cache=cache, owns=["configmaps"]):
        await eventually(lambda: caplog.text.count("it fails") > 1)
        await cluster.patch(cluster.widget, {"spec": {"size": 3}})
        await eventually(lambda: 3 in tries)
    assert tries == [1, 2, 3]


async def test_not_even_a_change_cuts_a_retry_after_short(cluster):
    times = []

    async def reconcile(widget, ctx):
        times.append(asyncio.get_running_loop().time())
        if len(times) == 1:
            await cluster.patch(cluster.widget, {"spec": {"size": 2}})
            raise tenure.ApiError(429, retry_after=0.5)

    async with cluster.running(reconcile):
        await eventually(lambda: len(times) > 1)
    assert times[1] - times[0] >= 0.5


async def test_a_field_of_the_first_release_gives_way_to_one_that_it_rules_out(cluster):
    await cluster.patch(cluster.child, child(k="text"), APPLY_PATCH, fieldManager="job")
    binary = child() | {"binaryData": {"k": "AA=="}}
    stored = await cluster.once(lambda widget, kube: kube.apply(binary, owner=widget))
    assert "data" not in stored and stored["binaryData"] == {"k": "AA=="}
