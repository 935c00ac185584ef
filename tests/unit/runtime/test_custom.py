"""From types to CRDs, and from declarations to manifests."""

import dataclasses
import enum
import re
import uuid
from typing import Annotated, Any, Literal

import msgspec
import pydantic
import pytest
import yaml
from support.things import Spec, Status, declare

import tenure
from tenure.runtime.cache.store import Store
from tenure.runtime.types.convert import to_plain, to_type


def printed(manager, capsys, *flags):
    with pytest.raises(SystemExit) as ended:
        manager.main(["manifests", *flags])
    output = capsys.readouterr()
    return list(yaml.safe_load_all(output.out)) if ended.value.code == 0 else output.err


def schema_of(spec):
    manager = tenure.Manager("a")
    manager.crd("Thing", "a.test/v1", spec=spec)
    (definition,) = manager.declarations.definitions
    return definition.version["schema"]["openAPIV3Schema"]["properties"]["spec"]


def field(annotation, *default):
    return schema_of(msgspec.defstruct("Spec", [("f", annotation, *default)]))["properties"]["f"]


class Tier(enum.Enum):
    SMALL = "small"


RANDOM = [
    msgspec.defstruct("A", [("id", uuid.UUID, msgspec.field(default_factory=uuid.uuid4))]),
    dataclasses.make_dataclass("A", [("id", str, dataclasses.field(default_factory=uuid.uuid4))]),
    pydantic.create_model("A", id=(uuid.UUID | None, pydantic.Field(default_factory=uuid.uuid4))),
]


class Tree(msgspec.Struct):
    children: list["Tree"] = []


@pytest.mark.parametrize(
    ("declared", "schema"),
    [
        (
            (Annotated[int, msgspec.Meta(gt=0, description="Why.")], 3),
            {
                "type": "integer",
                "minimum": 0,
                "exclusiveMinimum": True,
                "default": 3,
                "description": "Why.",
            },
        ),
        ((Tier,), {"type": "string", "enum": ["small"]}),
        ((Literal[1, 2],), {"type": "integer", "enum": [1, 2]}),
        ((str | None, None), {"type": "string"}),
        ((str | None, "a"), {"type": "string", "default": "a", "nullable": True}),
        ((int | str,), {"x-kubernetes-int-or-string": True}),
        ((dict[str, Any],), {"type": "object", "x-kubernetes-preserve-unknown-fields": True}),
        ((dict[str, bool],), {"type": "object", "additionalProperties": {"type": "boolean"}}),
        (
            (set[str],),
            {"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"},
        ),
    ],
)
def test_a_fields_type_gives_its_schema(declared, schema):
    assert field(*declared) == schema


def test_the_three_libraries_agree():
    class Inner(pydantic.BaseModel):
        size: int = 1

    class Model(pydantic.BaseModel):
        inner: Inner

    inner = dataclasses.make_dataclass("Inner", [("size", int, 1)])
    plain = schema_of(dataclasses.make_dataclass("Plain", [("inner", inner)]))
    assert plain == schema_of(Model) == schema_of(msgspec.defstruct("S", [("inner", Inner)]))
    assert plain["properties"]["inner"]["properties"] == {"size": {"type": "integer", "default": 1}}


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (Tree, "Thing.spec.f.children[]: Tree contains itself"),
        (tuple[int, str], "Thing.spec.f: it is a tuple"),
        (list[int] | str, "Thing.spec.f: it is a union"),
        (list[dict[int, str]], "Thing.spec.f[]: its keys cannot be checked there"),
        (dict[float, str], "Thing.spec.f: its keys are neither"),
        (Literal[1, 2] | str, "Thing.spec.f: it has strings and some integers"),
        *((each, "Thing.spec.f.id: its default_factory gives a new value") for each in RANDOM),
        (complex, "Thing.spec: complex has no JSON form"),
    ],
)
def test_a_type_that_cannot_be_expressed_is_refused_by_name(annotation, cause):
    with pytest.raises(tenure.TenureError, match=re.escape(cause)):
        field(annotation)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": {"Size": ".spec.size_gb"}}, "no field .spec.size_gb"),
        ({"scale": (".spec.size", ".status.note")}, "needs .status.note to be of the type integer"),
        ({"short_names": "th"}, "list of words"),
        ({"categories": "all"}, "categories of Thing as a list of words"),
        ({"annotations": {"keep": True}}, "mapping of strings to strings"),
        ({"plural": "Things"}, "not a plural"),
    ],
)
def test_a_mistake_in_a_crd_is_named(options, cause):
    with pytest.raises(tenure.TenureError, match=cause):
        tenure.Manager("a").crd("Thing", "a.test/v1", spec=Spec, status=Status, **options)


def test_a_model_that_does_not_fit_never_quotes_its_input():
    class Login(pydantic.BaseModel):
        data: dict[str, int]

    cache = tenure.Manager("a").cache("secrets", type=Login)
    with pytest.raises(msgspec.ValidationError, match=r"data\.password") as raised:
        Store(cache.spec).decode(b'{"data": {"password": "hunter2"}}')
    assert "hunter2" not in str(raised.value)


def test_a_secret_default_stays_out_of_the_schema():
    class Login(pydantic.BaseModel, frozen=True):
        password: pydantic.SecretStr = pydantic.SecretStr("hunter2")

    class Model(pydantic.BaseModel):
        logins: list[Login] = [Login()]

    assert "default" not in str(schema_of(Model)["properties"])


def test_a_status_may_have_a_default_that_varies():
    manager = tenure.Manager("a")
    manager.crd("Thing", "a.test/v1", spec=Spec, status=RANDOM[0])
    assert manager.declarations.definitions[0].version["subresources"] == {"status": {}}


def test_a_crd_that_is_too_large_even_without_descriptions_says_how_to_apply_it(capsys):
    manager = tenure.Manager("a")
    choices = Literal[tuple(f"{n:01000}" for n in range(300))]
    manager.crd("Thing", "a.test/v1", spec=msgspec.defstruct("Spec", [("f", choices)]))
    with pytest.raises(SystemExit):
        manager.main(["manifests", "--crds"])
    assert "kubectl apply --server-side" in capsys.readouterr().err


def test_versions_that_differ_need_conversions(capsys):
    manager, new = declare()
    old = manager.crd("Thing", "things.tenure.test/v1beta1", spec=Status, storage=False)
    manager.convert(old, new)(lambda obj: Spec())
    assert "nothing converts a Thing from things.tenure.test/v1 to" in printed(
        manager, capsys, "--crds"
    )
    manager.convert(new, old)(lambda obj: Status())
    for flags in (["--crds"], ["--image=a"]):
        crd = printed(manager, capsys, "-n", "ops", *flags)[0]
        service = crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"]
        assert (service["namespace"], service["name"]) == ("ops", "things-webhook")


def test_rights_are_granted_only_where_and_as_far_as_declared(capsys):
    manager, things = declare(namespace="ignored")
    manager.controller(things, watches={"nodes": lambda node: []})(lambda obj, ctx: None)
    manager.needs("pods/eviction", "create")
    manager.needs("secrets", "get", names=["login"], namespace="ops")
    objects = printed(manager, capsys, "--image=a", "-n", "ops", "--watch-namespace=a,b")
    granted = {
        role["metadata"].get("namespace"): {
            name for rule in role["rules"] for name in rule["resources"]
        }
        for role in objects
        if role["kind"].endswith("Role") and not role["metadata"]["name"].startswith("things.")
    }
    watched = {"things", "things/status", "pods/eviction", "events"}
    assert granted == {
        "a": watched,
        "b": watched,
        "ops": {"leases", "events", "secrets"},
        None: {"nodes", "leases", "endpointslices"},
    }


def test_a_programs_flags_are_checked_and_passed_on_to_its_pods(capsys):
    manager, _ = declare()
    manager.flag("--region", default="eu")
    assert manager.flags.region == "eu"
    flags = ["--region", "$(x)", "--preset=fast"]
    objects = printed(manager, capsys, "--image=a", *flags, "--command=run 'a b'")
    (workload,) = (each for each in objects if each["kind"] == "Deployment")
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    assert container["command"] == ["run", "a b"]
    assert container["args"][:3] == ["--region", "$$(x)", "--preset=fast"]
    assert "unrecognized arguments: --regoin" in printed(manager, capsys, "--image=a", "--regoin=x")
    assert "cannot be passed on" in printed(manager, capsys, "--image=a", "--kubeconfig=mine")
    with pytest.raises(tenure.TenureError, match="choose another name"):
        manager.flag("--lock")


def test_a_pydantic_model_is_written_as_its_schema_says():
    class Login(pydantic.BaseModel):
        passwords: dict[str, list[pydantic.SecretStr]]
        required: str | None
        retries: int | None = 3
        note: str | None = None

        @pydantic.computed_field
        def length(self) -> int:
            return 1

    stored = {"passwords": {"ann": ["hunter2"]}, "required": None, "retries": None}
    assert to_plain(to_type(stored, Login)) == stored

    class Lopsided(pydantic.BaseModel):
        ready_replicas: int = pydantic.Field(0, serialization_alias="readyReplicas")

    with pytest.raises(tenure.TenureError, match="ready_replicas is not written as it is read"):
        schema_of(Lopsided)


@pytest.mark.parametrize(("kind", "plural"), [("Box", "boxes"), ("Mesh", "meshes")])
def test_a_selection_of_a_crd_has_its_plural_and_its_rights(capsys, kind, plural):
    manager = tenure.Manager("a")
    manager.crd(kind, "a.test/v1", spec=Spec, status=Status)
    manager.controller(manager.cache(f"{plural}.a.test", labels="x"))(lambda obj, ctx: None)
    role, _, _ = (o for o in printed(manager, capsys, "--image=a") if o["kind"] == "ClusterRole")
    assert any(f"{plural}/status" in rule["resources"] for rule in role["rules"])
