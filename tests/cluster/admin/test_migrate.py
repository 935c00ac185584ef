"""Storage migration, checked in etcd. It restarts the API server, so it has its own sandbox."""

import base64
import json
import re
import secrets
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web
from support.catalog import SECRETS, Api, Tenant
from support.fleet import TENURE, error_line, tenure
from support.relay import Relay, write_kubeconfig
from support.variants import variants
from support.waiting import succeeds, until

from tenure import ApiError
from tenure.admin.storage.migration import PAGE
from tenure.kube.client import APPLY_PATCH, MERGE_PATCH
from tenure.kube.resources import APISERVICES, CRDS, NAMESPACES, Resource
from tenure.kube.survey import storage_hash
from tenure.sandbox import Sandbox

KEYS = {name: base64.b64encode(secrets.token_bytes(32)).decode() for name in ("k1", "k2")}
NUMBER = {"type": "integer"}
SERVICE_ACCOUNTS = Resource("", "v1", "serviceaccounts", "ServiceAccount")
STAMP = r"\d{4} \d\d:\d\d:\d\d\.\d{6} "


def encrypt_with(path, *names):
    keys = [{"name": name, "secret": KEYS[name]} for name in names]
    rule = {"resources": ["secrets"], "providers": [{"aescbc": {"keys": keys}}]}
    kind = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration"}
    path.write_text(json.dumps(kind | {"resources": [rule]}))


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    encrypt_with(path := tmp_path_factory.mktemp("keys") / "keys.json", "k1")
    return path


@pytest.fixture(scope="module")
def sandbox(keys):
    with Sandbox(api_server_flags=[f"--encryption-provider-config={keys}"]) as sandbox:
        yield sandbox


@pytest.fixture
def tenant(sandbox):
    tenant = Tenant(Api(sandbox.kubeconfig), "default")
    yield tenant
    tenant.api.close()


@pytest.fixture
def relay(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    relay = Relay(sandbox, tmp_path / "relay")
    yield relay
    relay.close()


@pytest.fixture
def run(relay):
    return lambda *args: tenure("migrate", "storage", "--kubeconfig", relay.kubeconfig, *args)


class Widgets:
    """Objects that are stored in v1, of a CRD that now stores in v2."""

    def __init__(self, sandbox, tenant, names):
        self.sandbox, self.api, self.group = sandbox, tenant.api, f"g{secrets.token_hex(4)}.test"
        self.v1, self.v2 = (Resource(self.group, v, "widgets", "Widget") for v in ("v1", "v2"))
        self.name = self.v1.name
        self.flags = ["--include", self.name, "--confirm"]
        self.define("v1", "v2")
        for name in names:
            self.apply(self.v1, name, size=1)
        self.define("v2", "v1")

    def define(self, storage, *others):
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        common = {"served": True, "schema": {"openAPIV3Schema": schema}}
        spec = {
            "group": self.group,
            "scope": "Namespaced",
            "names": {"plural": "widgets", "kind": "Widget"},
            "versions": [common | {"name": v, "storage": v == storage} for v in (storage, *others)],
        }
        self._apply(CRDS, self.name, spec)
        probe = Resource(self.group, storage, "widgets", "Widget")
        until(lambda: succeeds(self.apply, probe, "probe") and self.stored()["probe"] == storage)
        self.api.request("DELETE", probe.path("default", "probe"))
        wanted = storage_hash(self.group, storage, "Widget")
        until(lambda: wanted in str(self.api.request("GET", f"/apis/{probe.api_version}")))

    def describe(self, index, **fields):
        """Give the version at `index` a schema with only these fields in its spec."""
        spec = {"type": "object", "properties": fields}
        schema = {"type": "object", "properties": {"spec": spec}}
        patch = [
            {
                "op": "replace",
                "path": f"/spec/versions/{index}/schema/openAPIV3Schema",
                "value": schema,
            }
        ]
        self.sandbox.kubectl("patch", "crd", self.name, "--type=json", "-p", json.dumps(patch))

    def apply(self, resource, name, **spec):
        return self._apply(resource, name, spec)

    def _apply(self, resource, name, spec):
        body = {"apiVersion": resource.api_version, "kind": resource.kind, "spec": spec}
        return self.api.request(
            "PATCH",
            resource.path("default", name),
            params={"fieldManager": "test"},
            body=body | {"metadata": {"name": name}},
            content_type=APPLY_PATCH,
        )

    def etcd(self):
        return self.sandbox.etcdctl("get", "--prefix", "--print-value-only", self.prefix)

    @property
    def prefix(self):
        return f"/registry/{self.group}/"

    def stored(self):
        objects = map(json.loads, filter(None, self.etcd().splitlines()))
        return {o["metadata"]["name"]: o["apiVersion"].rpartition("/")[2] for o in objects}

    def stored_versions(self):
        return self.api.request("GET", CRDS.path(None, self.name))["status"]["storedVersions"]


@pytest.fixture
def make(sandbox, tenant):
    return lambda names: Widgets(sandbox, tenant, names)


def summary(errors=0, ignored=0, unchanged=0, migrated=0):
    total = errors + ignored + unchanged + migrated
    return f"summary: {total=} {errors=} {ignored=} {unchanged=} {migrated=}"


def lines(result, status=0):
    assert result.returncode == status, result.stdout + result.stderr
    return [re.sub(f"(?<=^[EI]){STAMP}", " ", line) for line in result.stdout.splitlines()]


def patching(request, name):
    return request.method == "PATCH" and request.path.endswith(f"/{name}")


def restart(sandbox):
    sandbox.stop_master(0)
    sandbox.start_master(0)


def test_a_dry_run_writes_nothing_and_a_real_one_rewrites_once(make, run, tmp_path):
    widgets = make("ab")
    before = widgets.etcd()
    assert lines(run("--include", widgets.name)) == [
        "info: this is a dry run, and nothing was written; add --confirm to migrate",
        summary(unchanged=2),
    ]
    assert (widgets.etcd(), widgets.stored_versions()) == (before, ["v1", "v2"])
    assert not (tmp_path / "tenure").exists()

    result = run(*widgets.flags)
    assert lines(result) == [summary(migrated=2)]
    assert re.search(r"progress: 2 of about 2, \d+ a second, 0s left", result.stderr)
    assert widgets.stored() == {"a": "v2", "b": "v2"}
    assert lines(run(*widgets.flags)) == [summary(unchanged=2)]


@pytest.mark.full
def test_secrets_move_to_a_new_key_with_the_rest_of_the_cluster(sandbox, tenant, keys, run):
    tenant.create(SECRETS, "frozen", stringData={"a": "b"}, immutable=True)
    encrypt_with(keys, "k2", "k1")
    restart(sandbox)

    def keys_in_use():
        stored = sandbox.etcdctl("get", "--prefix", "/registry/secrets/")
        return set(re.findall(r"k8s:enc:aescbc:v1:(\w+):", stored))

    assert keys_in_use() == {"k1"}
    assert " errors=0 " in lines(run("--confirm"))[-1]
    assert keys_in_use() == {"k2"}
    assert tenant.secret("frozen") == {"a": "b"}


@pytest.mark.parametrize(
    "case", variants(["stopped", "witness edited", "first release", "running"], always="stopped")
)
def test_a_rotation_during_a_migration_leaves_nothing_under_the_old_key(
    sandbox, tenant, keys, relay, run, tmp_path, case
):
    def keys_in_use():
        stored = sandbox.etcdctl("get", "--prefix", f"/registry/secrets/{name}/")
        return set(re.findall(r"k8s:enc:aescbc:v1:(\w+):", stored))

    owner = Tenant(tenant.api, name := case.replace(" ", "-"))
    owner.create(NAMESPACES, name)
    for secret in "ab":
        owner.create(SECRETS, secret, stringData={"a": "b"})
    owner.create(SERVICE_ACCOUNTS, "last")
    old, flags = keys_in_use(), ["-n", name, "--include=secrets,serviceaccounts", "--confirm"]

    # A 401 stops the run, and a 429 makes it wait.
    answer = 429 if case == "running" else 401
    relay.fault = lambda request: answer if patching(request, "last") else None
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, *flags)
        until(lambda: relay.faulted if case == "running" else running.done())
        encrypt_with(keys, *sorted(KEYS, key=old.__contains__))
        restart(sandbox)
        relay.heal()
        result = running.result()
    if case != "running":
        assert result.returncode == 2
        if case == "witness edited":
            owner.patch(SECRETS, "a", {"stringData": {"c": "d"}})
        if case == "first release":
            (checkpoint,) = (tmp_path / "tenure" / "migrations").iterdir()
            stored = json.loads(checkpoint.read_text())
            del stored["resources"]["secrets"]["witnesses"]
            checkpoint.write_text(json.dumps(stored))
        result = run(*flags)
        assert lines(result)[0] == "info: resuming an interrupted run"
    assert any(line.startswith("info: secrets starts again") for line in lines(result))
    assert keys_in_use() == set(KEYS) - old


def test_a_field_that_the_schema_has_dropped_is_erased_only_when_asked(
    sandbox, make, run, tmp_path
):
    widgets = make("")
    widgets.apply(widgets.v2, "a", size=1, colour="red")
    widgets.apply(widgets.v2, "b", size=1)
    widgets.describe(0, size=NUMBER)
    until(
        lambda: "colour" not in widgets.api.request("GET", widgets.v2.path("default", "a"))["spec"]
    )
    for flags in (widgets.flags[:-1], widgets.flags, [*widgets.flags, "--trim-stored-versions"]):
        printed = lines(run(*flags), 1)
        assert f"{widgets.name}/a: a rewrite would erase .spec.colour;" in printed[0]
        assert summary(errors=1, unchanged=1) in printed

    # Somebody who may not read the CRD is protected too.
    name = widgets.group
    sandbox.kubectl("create", "serviceaccount", name)
    sandbox.kubectl("create", "role", name, "--verb=get,list,patch", f"--resource={widgets.name}")
    sandbox.kubectl(
        "create", "rolebinding", name, f"--role={name}", f"--serviceaccount=default:{name}"
    )
    token = sandbox.kubectl("create", "token", name).strip()
    limited = write_kubeconfig(tmp_path / "limited", sandbox, token=token)
    printed = lines(run(*widgets.flags, "-n", "default", "--kubeconfig", limited), 1)
    assert "would erase .spec.colour;" in printed[0]
    assert '"colour":"red"' in widgets.etcd()

    assert lines(run(*widgets.flags, "--erase-dropped-fields")) == [
        summary(unchanged=1, migrated=1)
    ]
    assert "colour" not in widgets.etcd()
    assert lines(run(*widgets.flags)) == [summary(unchanged=2)]


def test_a_field_that_only_the_old_version_has_is_kept_without_managed_fields(make, run):
    widgets = make("a")
    widgets.define("v1", "v2")
    # Managed fields do not name what is inside an atomic list.
    widgets.apply(widgets.v1, "b", parts=[{"size": 1, "colour": "red"}])
    widgets.define("v2", "v1")
    part = {"type": "object", "properties": {"size": NUMBER}}
    widgets.describe(0, size=NUMBER, parts={"type": "array", "items": part})
    until(
        lambda: (
            "red" not in str(widgets.api.request("GET", widgets.v2.path("default", "b"))["spec"])
        )
    )
    printed = lines(run(*widgets.flags), 1)
    assert f"{widgets.name}/b: a rewrite would erase .spec.parts[].colour;" in printed[0]
    assert widgets.stored() == {"a": "v2", "b": "v1"}
    assert '"colour":"red"' in widgets.etcd()


def test_a_key_range_includes_its_start_and_not_its_end(make, run):
    widgets = make("abc")
    result = run(*widgets.flags, "--from-key=default/b", "--to-key=default/c", "-v2")
    assert sorted(lines(result)) == [
        f"I ignored:   -n default {widgets.name}/a",
        f"I ignored:   -n default {widgets.name}/c",
        f"I migrated:  -n default {widgets.name}/b",
        summary(ignored=2, migrated=1),
    ]
    assert lines(run(*widgets.flags, "-n", "kube-public")) == [summary()]
    mistyped = run(*widgets.flags, "-n", "defualt")
    assert (mistyped.returncode, "no namespace defualt" in mistyped.stderr) == (2, True)
    mistyped = run(*widgets.flags, "--from-key=defualt/")
    assert (mistyped.returncode, "no object is in the key range" in mistyped.stderr) == (1, True)
    assert widgets.stored() == {"a": "v1", "b": "v2", "c": "v1"}


@pytest.mark.parametrize("flags", [[], ["--trim-stored-versions"]], ids=["plain", "mending"])
def test_a_deletion_meanwhile_is_no_error_and_an_edit_is_kept(make, tenant, relay, run, flags):
    widgets = make("ab")
    path, edit = widgets.v1.path("default", "b"), {"spec": {"colour": "red"}}
    meddling = {
        "a": lambda: tenant.delete(widgets.v2, "a"),
        "b": lambda: tenant.api.request("PATCH", path, body=edit, content_type=MERGE_PATCH),
    }

    def meddle(request):
        if (name := request.path[-1]) in meddling and patching(request, name):
            meddling.pop(name)()

    relay.fault = meddle
    assert summary(unchanged=1, migrated=1) in lines(run(*widgets.flags, *flags))
    kept = json.loads(widgets.etcd())
    assert (kept["apiVersion"], kept["spec"]) == (f"{widgets.group}/v2", {"size": 1} | edit["spec"])
    owners = [entry["apiVersion"] for entry in kept["metadata"]["managedFields"]]
    assert owners == [(widgets.v2 if flags else widgets.v1).api_version] * 2


@pytest.mark.full
def test_a_killed_run_resumes_even_with_an_expired_token(sandbox, make, relay, run, tmp_path):
    names = [f"w{number:04}" for number in range(PAGE + 1)]
    widgets, folder = make(names), tmp_path / "tenure" / "migrations"
    relay.fault = lambda request: "hang" if patching(request, names[-1]) else None
    argv = [*TENURE, "migrate", "storage", "--kubeconfig", relay.kubeconfig, *widgets.flags]
    for patches in (PAGE + 2, 2):
        relay.faulted.clear()
        relay.requests.clear()
        with subprocess.Popen(argv) as process:
            try:
                until(lambda: relay.faulted)
            finally:
                process.kill()
        assert relay.count("PATCH") == patches
    assert [name for name, v in widgets.stored().items() if v == "v1"] == names[-1:]

    (checkpoint,) = folder.iterdir()
    token = json.loads(checkpoint.read_text())["resources"][widgets.name]["token"]
    status = json.loads(sandbox.etcdctl("get", "none", "-w", "json"))
    sandbox.etcdctl("compact", str(status["header"]["revision"]))
    # Until it restarts, the server answers from its cache.
    restart(sandbox)

    def refused():
        try:
            widgets.api.request("GET", widgets.v2.path(), params={"continue": token})
        except ApiError as error:
            return error.status == 410

    until(refused)
    relay.heal()
    relay.requests.clear()
    resuming, result = lines(run(*widgets.flags))
    assert resuming.startswith("info: resuming an interrupted run")
    # A witness is patched on resuming, after the page and at the end.
    assert (result, relay.count("PATCH")) == (summary(migrated=PAGE + 1), 4)
    assert widgets.stored() == dict.fromkeys(names, "v2")
    assert not list(folder.iterdir())


@pytest.mark.parametrize("step", ["discovery", "patch"])
def test_a_busy_server_gets_the_pause_that_it_asks_for(make, relay, run, step):
    widgets, arrivals = make("a"), []

    def busy(request):
        if patching(request, "a") if step == "patch" else request.path == "/apis":
            arrivals.append(time.monotonic())
            if len(arrivals) == 1:
                raise web.HTTPTooManyRequests(headers={"Retry-After": "2"})

    relay.fault = busy
    assert lines(run(*widgets.flags)) == [summary(migrated=1)]
    assert arrivals[1] - arrivals[0] >= 2
    assert widgets.stored() == {"a": "v2"}


def test_qps_spaces_the_requests(make, relay, run):
    widgets, arrivals = make("abcdef"), []
    relay.fault = lambda request: arrivals.append((request.path, time.monotonic()))
    assert lines(run(*widgets.flags, "--qps=5")) == [summary(migrated=6)]
    # No patch is sent before the list has been answered, so load can only widen this span.
    listed = max(at for path, at in arrivals if path == widgets.v2.path())
    assert arrivals[-1][1] - listed >= 5 / 5


def test_a_refused_credential_is_tried_again_once_and_then_stops_the_run(make, relay, run):
    widgets = make("a")
    relay.fault = lambda request: 401 if patching(request, "a") else None
    result = run(*widgets.flags)
    assert (lines(result, 2), relay.count("PATCH")) == ([], 2)
    assert "log in again" in result.stderr


def test_only_a_clean_pass_trims_and_then_the_old_version_can_go(make, relay, run):
    widgets = make("ab")
    relay.fault = lambda request: 403 if patching(request, "b") else None
    failed = run(*widgets.flags, "--trim-stored-versions")
    assert lines(failed, 1) == [
        f"E error:     -n default {widgets.name}/b: Forbidden",
        summary(errors=1, migrated=1),
        f"info: to rerun only failing resources, add --include={widgets.name}",
    ]
    assert failed.stderr.splitlines()[-2:] == [
        "error: 1 resources failed to migrate",
        "error: no stored version was trimmed, because the pass was not clean",
    ]
    assert (widgets.stored(), widgets.stored_versions()) == ({"a": "v2", "b": "v1"}, ["v1", "v2"])

    relay.heal()
    before, dry = widgets.etcd(), run("--include", widgets.name, "--trim-stored-versions")
    assert lines(dry)[-1] == f"info: would trim v1 from the stored versions of {widgets.name}"
    assert (widgets.etcd(), widgets.stored_versions()) == (before, ["v1", "v2"])
    assert lines(run(*widgets.flags, "--trim-stored-versions")) == [
        summary(unchanged=1, migrated=1),
        f"info: trimmed v1 from the stored versions of {widgets.name}",
    ]
    assert (widgets.stored(), widgets.stored_versions()) == ({"a": "v2", "b": "v2"}, ["v2"])
    widgets.define("v2")
    until(lambda: not succeeds(widgets.api.request, "GET", widgets.v1.path()))
    # The old field goes, so its manager still owned it.
    assert widgets.apply(widgets.v2, "b", colour="red")["spec"] == {"colour": "red"}


def test_a_crd_that_changes_during_the_pass_is_not_trimmed(make, relay, run):
    widgets = make("a")

    def change_back(request):
        if patching(request, "a"):
            relay.fault = lambda request: None
            widgets.define("v1", "v2")

    relay.fault = change_back
    result = run(*widgets.flags, "--trim-stored-versions")
    assert result.returncode == 1
    assert f"{widgets.name} was not trimmed: its versions changed" in result.stderr
    assert widgets.stored_versions() == ["v1", "v2"]


def test_an_unavailable_group_is_named_while_the_rest_is_migrated(make, tenant, run, request):
    widgets = make("a")
    spec = {"group": "dead.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"service": {"namespace": "default", "name": "absent"}, "insecureSkipTLSVerify": True}
    tenant.create(APISERVICES, "v1.dead.test", spec=spec)
    request.addfinalizer(lambda: tenant.delete(APISERVICES, "v1.dead.test"))
    until(lambda: "dead.test" in str(tenant.api.request("GET", "/apis")))
    result = run("--confirm", "--from-key=default/a", "--to-key=default/b")
    assert result.returncode == 1
    assert "error: cannot list the API group dead.test/v1: " in result.stderr
    assert widgets.stored() == {"a": "v2"}
    assert run("-n", "kube-public", "--exclude=*.dead.test").returncode == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--include=secrets", "--exclude=secrts"], "no resource 'secrts' to exclude"),
        (["--include=nodes", "-n", "default"], "rules out all"),
        (["--qps=nan"], "--qps must be a positive number"),
        (["--from-key=b", "--to-key=a"], "must sort after"),
        (["--trim-stored-versions", "-n", "default"], "needs a complete pass"),
    ],
)
def test_a_mistake_is_refused_before_any_write(relay, run, flags, cause):
    assert cause in error_line(run("--confirm", *flags))
    assert not relay.count("PATCH")
