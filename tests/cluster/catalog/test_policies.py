"""The admission policies, met by an author who may edit the catalog and get one Secret."""

import json
from contextlib import closing, contextmanager

import pytest
from support.catalog import SECRETS, Api, Tenant
from support.relay import write_kubeconfig
from support.waiting import until

from tenure import ApiError
from tenure.catalog.api.kinds import (
    BINDINGS,
    CLAIMED_BY,
    CLUSTER,
    FAMILIES,
    FINALIZER,
    GROUP,
    INSTANCE_LABEL,
    INSTANCES,
    NAMESPACED,
    RECORD,
)
from tenure.catalog.definitions.schemas.common import MOST_SECRETS
from tenure.kube.client import MERGE_PATCH

# For its teardown, which leaves the next test's manager nothing to act on.
pytestmark = pytest.mark.usefixtures("start_manager")

HOME = "catalog-authors"
LEAST = {
    INSTANCES: {"clusterServiceClassExternalName": "db"},
    BINDINGS: {"instanceRef": {"name": "db"}},
    **{scope.brokers: {"url": "https://broker.invalid"} for scope in FAMILIES},
}
claims = pytest.mark.parametrize("resource", [INSTANCES, BINDINGS], ids=lambda r: r.kind)
scopes = pytest.mark.parametrize("scope", FAMILIES, ids=lambda scope: scope.prefix)


def auth(name, scheme="basic", namespace=HOME):
    return {"authInfo": {scheme: {"secretRef": {"namespace": namespace, "name": name}}}}


def sources(*names):
    return {"parametersFrom": [{"secretKeyRef": {"name": name, "key": "k"}} for name in names]}


def additions(*names, **where):
    steps = [{"addKeysFrom": {"secretRef": {"name": name, **where}}} for name in names]
    return {"secretTransforms": [{"removeKey": {"key": "a"}}, *steps]}


def create(who, resource, spec, name="x"):
    return who.create(resource, name, spec=LEAST[resource] | spec)


def refusal(who, resource, spec, **metadata):
    """Why it cannot be created, or nothing if it can. It is not stored either way."""
    body = {"apiVersion": resource.api_version, "kind": resource.kind}
    body |= {"metadata": {"name": "trial"} | metadata, "spec": LEAST[resource] | spec}
    try:
        who.api.request("POST", resource.path(HOME), body=body, params={"dryRun": "All"})
    except ApiError as error:
        assert error.status == 403, error
        return str(error)
    return ""


@contextmanager
def editor(sandbox, folder, name, *secrets):
    """An account that may edit the catalog anywhere, and get those of `HOME`'s Secrets."""

    def make(*args):
        return sandbox.kubectl("-n", HOME, "create", *args)

    account, role = f"--serviceaccount={HOME}:{name}", f"{HOME}-{name}"
    make("serviceaccount", name)
    make("role", name, "--verb=get", "--resource=secrets", *secrets)
    make("rolebinding", name, f"--role={name}", account)
    verbs = "--verb=get,list,watch,create,update,patch,delete"
    edited = [*LEAST, *(scope.classes for scope in FAMILIES)]
    make("clusterrole", role, verbs, *(f"--resource={each.name}" for each in edited))
    make("clusterrolebinding", role, f"--clusterrole={role}", account)
    kubeconfig = write_kubeconfig(folder / name, sandbox, token=make("token", name).strip())
    with closing(Api(kubeconfig)) as api:
        # Rights and policies take effect a moment after they are stored.
        until(lambda: not refusal(Tenant(api, HOME), INSTANCES, sources("mine")))
        yield Tenant(api, HOME)


@pytest.fixture(scope="module")
def keeper(tenure_sandbox, author, tmp_path_factory):
    """May get every Secret of `HOME`, as that namespace's admin may."""
    with editor(tenure_sandbox, tmp_path_factory.mktemp("keeper"), "keeper") as keeper:
        yield keeper


@pytest.fixture(scope="module")
def author(tenure_sandbox, installed, tmp_path_factory):
    tenure_sandbox.kubectl("create", "namespace", HOME)
    folder = tmp_path_factory.mktemp("author")
    with editor(tenure_sandbox, folder, "author", "--resource-name=mine") as author:
        wait_for_policies(author)
        yield author


def wait_for_policies(author):
    for resource, spec in [
        *((scope.brokers, auth("theirs")) for scope in FAMILIES),
        (INSTANCES, {"userInfo": {}}),
        (INSTANCES, sources("theirs")),
        (BINDINGS, additions("theirs")),
        (INSTANCES, {"externalID": "id", "adopt": True}),
        (INSTANCES, {"deletedBy": {}}),
    ]:
        until(lambda resource=resource, spec=spec: refusal(author, resource, spec))


@pytest.fixture
def admin(api, author):
    return Tenant(api, HOME)


def whoami(who):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    return who.api.request("POST", path, body=review)["status"]["userInfo"]


@claims
def test_user_info_may_be_absent_partial_or_whole(author, admin, resource):
    assert not refusal(author, resource, {})
    for who in (author, admin):
        me = whoami(who)
        assert not refusal(who, resource, {"userInfo": me})
        assert not refusal(who, resource, {"userInfo": {"username": me["username"], "uid": ""}})


@claims
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("username", "somebody"),
        ("uid", "1234"),
        ("groups", ["system:authenticated", "finance"]),
        ("extra", {"scopes": ["all"]}),
        ("extra", {"authentication.kubernetes.io/credential-id": ["other"]}),
    ],
)
def test_user_info_cannot_be_somebody_elses(author, resource, field, value):
    false = {"userInfo": whoami(author) | {field: value}}
    assert f"userInfo.{field} must be your own" in refusal(author, resource, false)
    create(author, resource, {})
    with pytest.raises(ApiError, match="must be your own"):
        author.edit(resource, "x", **false)


@scopes
def test_only_a_reader_of_every_secret_it_serves_may_register_a_broker(author, keeper, scope):
    for spec in ({}, auth("mine"), auth("theirs", "bearer")):
        assert "get every Secret" in refusal(author, scope.brokers, spec)
        assert bool(refusal(keeper, scope.brokers, spec)) is (scope is CLUSTER)


def test_a_right_in_one_namespace_does_not_reach_another(author, keeper):
    assert "default/mine" in refusal(author, BINDINGS, additions("mine", namespace="default"))
    with pytest.raises(ApiError, match="get every Secret in the namespace"):
        create(Tenant(keeper.api, "default"), NAMESPACED.brokers, {})


@scopes
@pytest.mark.parametrize("spec", [{}, auth("mine")], ids=["open", "with a Secret"])
def test_only_a_reader_of_every_secret_may_redirect_a_broker(author, admin, scope, spec):
    create(admin, scope.brokers, spec)
    for edit in (
        {"url": "https://other.invalid"},
        {"previousURLs": ["https://other.invalid"]},
        {"caBundle": "eA=="},
        {"insecureSkipTLSVerify": True},
        {"authInfo": None} if spec else auth("mine"),
    ):
        with pytest.raises(ApiError, match="get every Secret"):
            author.edit(scope.brokers, "x", **edit)
    assert author.edit(scope.brokers, "x", relistRequests=1)["metadata"]["generation"] == 2
    assert admin.edit(scope.brokers, "x", url="https://other.invalid")


@scopes
def test_only_a_reader_of_every_secret_may_redirect_a_class(author, admin, scope):
    owner = scope.field("BrokerName")
    spec = {owner: "a", "externalName": "db", "externalID": "db"}
    admin.create(scope.classes, "x", spec=spec)
    with pytest.raises(ApiError, match="get every Secret"):
        author.create(scope.classes, "y", spec=spec)
    for edit in ({owner: "b", "previousBrokerName": "a"}, {"externalName": "other"}):
        with pytest.raises(ApiError, match="get every Secret"):
            author.edit(scope.classes, "x", **edit)
    assert author.edit(scope.classes, "x", defaultProvisionParameters={"size": 1})


def test_a_brokers_editor_is_not_sent_the_secret_parameters_of_its_users(
    manager, author, tenant, broker, new_broker
):
    def password(value):
        return {"stringData": {"k": json.dumps({"password": value})}}

    tenant.create(SECRETS, "theirs", **password("the first one"))
    tenant.provision("db", broker, **sources("theirs"))
    tenant.shows(INSTANCES, "db", "Ready")
    other = new_broker()
    other.catalog = broker.catalog
    with pytest.raises(ApiError, match="get every Secret"):
        author.edit(CLUSTER.brokers, broker.name, url=other.url)
    author.delete(CLUSTER.brokers, broker.name)
    with pytest.raises(ApiError, match="get every Secret"):
        create(author, CLUSTER.brokers, {"url": other.url, "previousURLs": [broker.url]})
    tenant.patch(SECRETS, "theirs", password("the second one"))
    tenant.edit(INSTANCES, "db", updateRequests=1)
    tenant.shows(INSTANCES, "db", "InstanceUpdatedSuccessfully")
    assert broker.last("update").body["parameters"] == {"password": "the second one"}
    assert not other.calls


@pytest.mark.parametrize(
    ("resource", "naming"), [(INSTANCES, sources), (BINDINGS, sources), (BINDINGS, additions)]
)
def test_every_secret_of_the_longest_list_is_checked(author, resource, naming):
    assert not refusal(author, resource, naming())
    assert not refusal(author, resource, naming(*["mine"] * MOST_SECRETS))
    for index in range(MOST_SECRETS):
        names = ["theirs" if at == index else "mine" for at in range(MOST_SECRETS)]
        assert f"{HOME}/theirs, which" in refusal(author, resource, naming(*names))


def test_both_longest_lists_fit_in_one_binding(author):
    names = ["mine"] * MOST_SECRETS
    assert not refusal(author, BINDINGS, sources(*names) | additions(*names, namespace=""))


def test_an_edit_answers_only_for_the_sources_that_it_adds(author, admin):
    create(admin, INSTANCES, sources("theirs"))
    assert author.edit(INSTANCES, "x", **sources("mine", "theirs"))
    other_key = [{"secretKeyRef": {"name": "theirs", "key": "other"}}]
    with pytest.raises(ApiError, match="which you may not get"):
        author.edit(INSTANCES, "x", parametersFrom=other_key)


@pytest.mark.parametrize(
    "edit",
    [
        {"parameters": {"size": 2}},
        {"parameters": None},
        {"clusterServicePlanExternalName": "large"},
        {"clusterServicePlanExternalName": None},
        {"updateRequests": 1},
        {"maintenance": {"automatic": True}},
        sources("mine"),
    ],
)
def test_nobody_asks_for_an_update_in_the_creators_name(author, keeper, edit):
    create(keeper, INSTANCES, {"userInfo": whoami(keeper), "parameters": {"size": 1}})
    # This is what the manager fills in.
    author.edit(INSTANCES, "x", clusterServicePlanExternalName="small", externalID="id")
    with pytest.raises(ApiError, match="must be your own; leave userInfo out"):
        author.edit(INSTANCES, "x", **edit)
    keeper.edit(INSTANCES, "x", **edit)
    author.edit(INSTANCES, "x", parameters={"size": 3}, userInfo=None)


def test_the_manager_and_other_editors_can_patch_and_release_what_they_did_not_write(
    author, admin, installed
):
    manager, stamp = Api(installed), {"userInfo": whoami(admin)}
    for resource, spec, edit in [
        (INSTANCES, stamp | sources("theirs"), {"externalID": "id"}),
        (BINDINGS, stamp | sources("theirs") | additions("theirs"), {"secretName": "x"}),
        (CLUSTER.brokers, auth("theirs"), {}),
        (NAMESPACED.brokers, auth("theirs"), {}),
    ]:
        for api in (manager, author.api):
            create(admin, resource, spec)
            path = resource.path(HOME, "x")
            hold = {"metadata": {"finalizers": [FINALIZER]}, "spec": edit}
            api.request("PATCH", path, body=hold, content_type=MERGE_PATCH)
            admin.delete(resource, "x")
            assert admin.get(resource, "x")
            release = {"metadata": {"finalizers": None}}
            api.request("PATCH", path, body=release, content_type=MERGE_PATCH)
            assert not admin.get(resource, "x")
    manager.close()


@claims
def test_an_administrator_can_restore_another_users_object(author, admin, resource):
    restored = {"userInfo": whoami(author), "externalID": "id"}
    assert not refusal(admin, resource, restored, annotations={RECORD: "{}"})


@claims
def test_taking_over_an_id_needs_the_right_to_adopt(author, admin, resource):
    chosen, resolved = {"externalID": "id"}, {"clusterServiceClassRef": {"name": "db"}}
    assert not refusal(author, resource, chosen)
    assert "verb adopt" in refusal(author, resource, chosen | {"adopt": True})
    assert "verb adopt" in refusal(author, resource, chosen, annotations={RECORD: "{}"})
    assert "verb adopt" in refusal(author, resource, chosen, labels={INSTANCE_LABEL: "x"})
    assert "verb adopt" in refusal(author, INSTANCES, chosen | resolved)
    create(author, resource, chosen)
    for patch in ({"spec": {"adopt": True}}, {"metadata": {"annotations": {RECORD: "{}"}}}):
        with pytest.raises(ApiError, match="verb adopt"):
            author.patch(resource, "x", patch)
    assert admin.edit(resource, "x", adopt=True)
    assert author.edit(resource, "x", deletionPolicy="Retain")


@claims
def test_claiming_needs_the_right_to_adopt(author, admin, installed, resource):
    def claim(who, cluster):
        return who.patch(resource, "x", {"metadata": {"annotations": {CLAIMED_BY: cluster}}})

    assert "verb adopt" in refusal(author, resource, {}, annotations={CLAIMED_BY: "a"})
    create(author, resource, {})
    with closing(Api(installed)) as manager:
        for who, cluster in ((admin, "a"), (Tenant(manager, HOME), "b")):
            with pytest.raises(ApiError, match="verb adopt"):
                claim(author, cluster)
            assert claim(who, cluster)
    assert author.edit(resource, "x", deletionPolicy="Retain")


@claims
def test_only_a_deleted_object_says_who_deleted_it_and_only_truly(author, admin, resource):
    author.create(
        resource, "x", spec=LEAST[resource], metadata={"name": "x", "finalizers": [FINALIZER]}
    )
    with pytest.raises(ApiError, match="being deleted"):
        author.edit(resource, "x", deletedBy=whoami(author))
    author.delete(resource, "x")
    with pytest.raises(ApiError, match="must be your own"):
        admin.edit(resource, "x", deletedBy=whoami(author))
    assert author.edit(resource, "x", deletedBy=whoami(author))


def test_the_policies_pass_the_servers_type_check(tenure_sandbox, installed):
    def statuses():
        listed = tenure_sandbox.kubectl("get", "validatingadmissionpolicies", "-o", "json")
        ours = [p for p in json.loads(listed)["items"] if p["metadata"]["name"].endswith(GROUP)]
        found = [policy.get("status", {}) for policy in ours]
        return all("typeChecking" in status for status in found) and found

    assert [status["typeChecking"] for status in until(statuses)] == [{}] * 10
