"""What a clean-up gets of an object that does not fit its type, and what its owner is told."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec
import pydantic
import pytest

import tenure
from tenure.runtime.controller.misfits import explain, salvage
from tenure.runtime.types.convert import to_type


class Disk(msgspec.Struct):
    size: Annotated[int, msgspec.Meta(le=10)]


class AsStruct(msgspec.Struct, frozen=True):
    keep: bool
    mode: Literal["fast"] = "fast"
    disks: list[Disk] | None = None
    region: str = "eu"

    def __post_init__(self):
        raise ValueError("never")


@dataclass(frozen=True)
class AsDataclass:
    keep: bool
    mode: Literal["fast"] = "fast"
    disks: list[Disk] = field(default_factory=list)
    region: str = "eu"


class DiskModel(pydantic.BaseModel):
    size: int = pydantic.Field(le=10)


class AsModel(pydantic.BaseModel):
    keep: bool
    mode: Literal["fast"] = "fast"
    disks: list[DiskModel] = []
    region: str = "eu"
    login_key: pydantic.SecretStr | None = pydantic.Field(None, alias="loginKey")


def resource(spec):
    return {"apiVersion": "a.b/v1", "kind": "A", "metadata": {"name": "a"}, "spec": spec}


@pytest.mark.parametrize("shape", [AsStruct, AsDataclass, AsModel])
def test_a_clean_up_gets_what_is_stored_and_no_guess(shape):
    stored = resource({"mode": "slow", "disks": [{"size": 1}, {"size": 11}], "loginKey": "k"})
    obj = salvage(stored | {"status": {}}, tenure.CustomResource[shape, dict])
    assert (obj.metadata.name, obj.spec.mode, obj.spec.region) == ("a", "slow", "eu")
    assert isinstance(obj.spec, shape) and [disk.size for disk in obj.spec.disks] == [1, 11]
    assert shape is not AsModel or obj.spec.login_key.get_secret_value() == "k"
    with pytest.raises(tenure.TenureError, match="keep is missing"):
        bool(obj.spec.keep)


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        ("A", "Invalid enum value '...://...:...\\...' - at `$.spec.mode`"),
        ("Secret", "the operator's log has the reason - at `$.spec.mode`"),
    ],
)
def test_an_explanation_has_the_field_and_none_of_the_values(kind, said):
    obj = resource({"keep": True, "mode": "db://ann:hunter2\nmore"}) | {"kind": kind, "status": {}}
    with pytest.raises(msgspec.ValidationError) as caught:
        to_type(obj, tenure.CustomResource[AsDataclass, dict])
    assert explain(caught.value, obj) == said
