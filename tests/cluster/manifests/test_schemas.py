"""CRDs that are made from types, on a real API server."""

import dataclasses
import enum
import ipaddress
import json
import random
import re
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
import pydantic
import pytest
from kubernetes.client import V1PodSpec
from msgspec import Meta
from pydantic import Field
from support import api
from support.waiting import until

import tenure
from tenure.manifests.objects import to_yaml
from tenure.runtime.program import installing
from tenure.runtime.types.convert import to_type, to_written


class Tier(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Kind:
    """A kind in a group of its own, installed as the docs say."""

    def __init__(self, sandbox, namespace):
        self.sandbox, self.group = sandbox, f"{namespace}.tenure.test"
        self.path = api.collection(namespace, f"things.{self.group}")

    def install(self, spec, **options):
        manager = tenure.Manager("a")
        manager.crd("Thing", f"{self.group}/v1", spec=spec, **options)
        self.type = manager.declarations.definitions[0].type
        self.sandbox.kubectl(
            "apply", "-f", "-", input=to_yaml(installing.crds(manager.declarations))
        )
        until(lambda: self.ask("GET", ""))

    def ask(self, method, path, body=None):
        """Return the reply, or None for a refusal, which is then in `self.refusal`."""
        try:
            return api.request(self.sandbox, method, self.path + path, body)
        except tenure.TenureError as error:
            self.refusal = str(error)
            return None

    def create(self, spec, path="?dryRun=All", **metadata):
        obj = {"apiVersion": f"{self.group}/v1", "kind": "Thing", "spec": spec}
        return self.ask("POST", path, obj | {"metadata": {"name": "new"} | metadata})


@pytest.fixture
def kind(tenure_sandbox, namespace):
    yield (kind := Kind(tenure_sandbox, namespace))
    crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    api.request(tenure_sandbox, "DELETE", f"{crds}/things.{kind.group}")


ID = uuid.UUID("12345678-1234-4234-8234-123456789abc")
NOON = datetime(2024, 2, 29, 12, 30, 59, 5)
# Each type has values that the server must accept.
COMMON = [
    (bool, [True]),
    (float, [1.5, 1e20]),
    (bytes, [b"", b"ab"]),
    (Tier, [Tier.SMALL]),
    (Literal["a", None], ["a", None]),
    (Literal[1, 2], [2]),
    (int | Literal["auto", "a.b"], [3, "auto"]),
    (timedelta, [timedelta(0), timedelta(minutes=-5), timedelta(400, 3700, 5)]),
    (date, [NOON.date()]),
    (time, [NOON.time(), time(1, tzinfo=UTC)]),
    (datetime, [NOON.replace(tzinfo=UTC)]),
    (uuid.UUID, [ID]),
    (set[int], [{1, 2}]),
    (dict[Tier, int], [{Tier.SMALL: 1}]),
    (dict[str, Any], [{"a": None, "b": [None, {"c": None}]}]),
    (list[Any], [[None, 1]]),
]
STRUCTS = [
    (Annotated[int, Meta(gt=0, le=9)] | Annotated[str, Meta(pattern="^[0-9]+%$")], [9, "5%"]),
    (Annotated[bytes, Meta(min_length=2, max_length=4)], [b"ab", b"abc", b"abcd"]),
    (Annotated[bytes, Meta(min_length=3, max_length=5)], [b"abc", b"abcde"]),
    (Annotated[datetime, Meta(tz=False)], [NOON]),
    (Annotated[datetime, Meta(tz=True)], [NOON.replace(tzinfo=UTC)]),
    (Decimal, [Decimal("-1.50"), Decimal("1E+9")]),
]
MODELS = [
    (Annotated[int, Field(gt=0, le=9)] | Annotated[str, Field(pattern="^[0-9]+%$")], [9, "5%"]),
    (pydantic.SecretStr, [pydantic.SecretStr("hunter2")]),
    (pydantic.NaiveDatetime, [NOON]),
    (pydantic.UUID4, [ID]),
    (pydantic.HttpUrl, [pydantic.HttpUrl("https://example.com/")]),
    (ipaddress.IPv4Address, [ipaddress.IPv4Address("192.0.2.1")]),
]
STRANGERS = [
    *(None, True, 0, -1, 10, 1.5, 2**62, [], [1, 1], {}, {"x": 1}, {"01": 1}, {"-1": 1}),
    *("", "5m", "P", "PT", "P1Y", "P1W", "P9999999999D", "aXb", "YQ==", "YWJjZGU=", "YWJjZGVm"),
    *("2023-02-29T00:00:00", "0000-01-01", "2024-01-01T00:00:00+99:00", "24:00:00", "/path"),
    *("2024-01-01T00:00:00x1Z", "ftp://example.com", "192.0.2.01", str(ID).replace("-", "", 1)),
    str(ID).replace("-4", "-1"),
]


def record(library, fields):
    """A class of `fields`, each a name, a type and a default."""
    if library == "pydantic":
        return pydantic.create_model("Spec", **{name: tuple(rest) for name, *rest in fields})
    make = msgspec.defstruct if library == "msgspec" else dataclasses.make_dataclass
    later = msgspec.field if library == "msgspec" else dataclasses.field
    return make(
        "Spec",
        [
            (name, shape, value if value.__hash__ else later(default_factory=lambda v=value: v))
            for name, shape, value in fields
        ],
    )


def wrapped(dice, shape, values):
    """A random type around `shape`, its values, and how to put any JSON in the place of `shape`."""
    return dice.choice(
        [
            (shape, values, lambda each: each),
            (shape | None, [*values, None], lambda each: each),
            (list[shape], [values], lambda each: [each]),
            (list[shape | None], [[*values, None]], lambda each: [each]),
            (dict[str, shape], [{"k": each} for each in values], lambda each: {"k": each}),
        ]
    )


def mutated(dice, value):
    if not isinstance(value, str) or not value:
        return dice.choice(STRANGERS)
    at = dice.randrange(len(value))
    return (
        value[:at] + dice.choice(["", "0", "9", "99", "-", "=", "T", "z", "\n"]) + value[at + 1 :]
    )


FURTHER = [("dataclass", 1), ("msgspec", 2), ("pydantic", 3), ("pydantic", 4)]


@pytest.mark.parametrize(
    ("library", "seed"),
    [("msgspec", 0), ("pydantic", 0), *(pytest.param(*x, marks=pytest.mark.full) for x in FURTHER)],
)
def test_the_type_decodes_what_the_crd_accepts_and_the_crd_accepts_the_type(kind, library, seed):
    dice = random.Random(f"{library}{seed}")
    leaves = COMMON + (MODELS if library == "pydantic" else STRUCTS)
    short = Field(pattern="^k", max_length=2) if library == "pydantic" else Meta(pattern="^k")
    fields = {f"f{n}": (*wrapped(dice, *leaf), leaf) for n, leaf in enumerate(leaves)}
    for name, key, good in (("ints", int, -1), ("texts", Annotated[str, short], "k")):
        fields[name] = (dict[key, int], [{good: 1}], lambda each: {str(each): 1}, (key, [good]))
    spec = record(library, [(name, each[0], dice.choice(each[1])) for name, each in fields.items()])
    kind.install(spec)

    assert to_type(kind.create({}), kind.type).spec == spec()
    for turn in range(4):
        typed = spec(**{name: each[1][turn % len(each[1])] for name, each in fields.items()})
        stored = kind.create(to_written(typed))
        assert stored, kind.refusal
        assert to_type(stored, kind.type).spec == typed

    near = {
        name: [to_written(record(library, [("v", leaf[0], v)])())["v"] for v in leaf[1] if v]
        for name, (*_, leaf) in fields.items()
    }
    accepted = 0
    for stranger in [*STRANGERS, *[...] * 20]:
        tried = {
            name: each[2](mutated(dice, dice.choice(near[name])) if stranger is ... else stranger)
            for name, each in fields.items()
        }
        # One request tries every field, and its refusal names those to leave out of the next.
        while not (stored := kind.create(tried)):
            causes = json.loads(kind.refusal[kind.refusal.index("{") :])["details"]["causes"]
            named = {word for each in causes for word in re.findall(r"spec\.(\w+)", str(each))}
            assert named & tried.keys(), kind.refusal
            tried = {name: value for name, value in tried.items() if name not in named}
        to_type(stored, kind.type)
        accepted += len(tried)
    assert accepted > len(fields)


def test_a_crd_with_a_pod_spec_is_applied_and_takes_integer_quantities(kind, namespace):
    class Spec(pydantic.BaseModel):
        pod: V1PodSpec = Field(description="What each worker runs.")

    kind.install(
        Spec,
        categories=[namespace],
        annotations={"helm.sh/resource-policy": "keep"},
        wide_columns={"Image": ".spec.pod.containers[0].image"},
    )
    main = {"name": "main", "image": "none", "resources": {"limits": {"cpu": 1, "memory": "1Gi"}}}
    volume = {"name": "scratch", "emptyDir": {"sizeLimit": 1000}}
    stored = kind.create({"pod": {"containers": [main], "volumes": [volume]}}, "")
    pod = to_type(stored, kind.type).spec.pod
    assert pod.containers[0].resources.limits == {"cpu": "1", "memory": "1Gi"}
    assert pod.volumes[0].empty_dir.size_limit == "1000"
    assert stored["spec"]["pod"]["containers"] == [main]

    crd = kind.sandbox.kubectl("get", "crd", f"things.{kind.group}", "-o", "json")
    assert json.loads(crd)["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    assert json.loads(crd)["spec"]["names"]["categories"] == [namespace]
    assert "What each worker runs." in crd
    get = ("-n", namespace, "get", f"things.{kind.group}")
    assert "IMAGE" not in kind.sandbox.kubectl(*get)
    assert "IMAGE" in kind.sandbox.kubectl(*get, "-o", "wide")


def test_an_object_that_breaks_a_new_rule_can_be_edited_and_deleted(kind):
    class Spec(msgspec.Struct):
        size: int = 1
        user: str | None = None
        tags: list[str] = []
        env: dict[str, str] = {}
        note: str = ""
        extra: Any = None

    class Status(msgspec.Struct):
        phase: str = ""

    kind.install(Spec, status=Status)
    kind.create({"size": 200}, "", name="older", finalizers=["tenure.test/hold"])
    rules = {
        "self.spec.size <= 100 // The disks are no larger.": "too large",
        "self.spec.user != 'self.spec.extra'": "no user",
        "self.metadata.name.size() < 4": "too long a name",
        "self.spec.tags.size() > 0 && 'a' in self.spec.env": "no tags",
        "self.spec.user == oldSelf.spec.user": "the user is fixed",
    }
    kind.install(Spec, status=Status, rules=rules)
    good = {"user": "ann", "tags": ["a"], "env": {"a": "b"}}
    until(lambda: not kind.create(good | {"size": 200}))
    assert "too large" in kind.refusal
    assert kind.create(good)

    def edit(section, path="/older", **fields):
        obj = kind.ask("GET", "/older")
        return kind.ask("PUT", path, obj | {section: obj.get(section, {}) | fields})

    assert edit("spec", note="edited"), kind.refusal
    assert edit("status", "/older/status", phase="Ready"), kind.refusal
    assert not edit("spec", size=300)
    assert "too large" in kind.refusal
    assert not edit("spec", user="bob")
    assert "the user is fixed" in kind.refusal
    assert kind.ask("DELETE", "/older")
    assert edit("metadata", finalizers=[]), kind.refusal
    assert kind.ask("GET", "")["items"] == []
