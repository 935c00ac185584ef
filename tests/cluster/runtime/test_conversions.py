"""Conversions under the real API server: round trips, server-side apply and bad objects."""

import json
import math
from typing import Any

import msgspec
import pytest

import tenure
from tenure.testing import Trial

GROUP = "conversions.tenure.test"


class Old(msgspec.Struct):
    gb: int
    note: str = "none"
    values: dict[str, Any] = {}


class New(msgspec.Struct):
    mb: int
    comment: str = "none"
    tier: str = "standard"
    values: dict[str, Any] = {}


class Status(msgspec.Struct):
    phase: str = ""


class Disks:
    """The disks of one trial, as kubectl sees them."""

    def __init__(self, sandbox, trial, folder):
        self.sandbox, self.trial, self.file = sandbox, trial, folder / "disk.json"

    def kubectl(self, *args):
        return self.sandbox.kubectl("-n", self.trial.namespace, *args)

    def apply(self, name, version, manager="flux", **spec):
        head = {"apiVersion": f"{GROUP}/{version}", "kind": "Disk", "metadata": {"name": name}}
        self.file.write_text(json.dumps(head | {"spec": spec}))
        self.kubectl("apply", "--server-side", f"--field-manager={manager}", "-f", str(self.file))

    def patch(self, name, version, body, *flags):
        self.kubectl("patch", f"disks.{version}.{GROUP}", name, "--type=merge", "-p", body, *flags)

    def spec(self, name, version):
        return json.loads(self.kubectl("get", f"disks.{version}.{GROUP}", name, "-ojson"))["spec"]


@pytest.fixture(scope="module")
def disks(tenure_sandbox, tmp_path_factory):
    manager = tenure.Manager("disks")
    v1 = manager.crd("Disk", f"{GROUP}/v1", spec=Old, status=Status)
    v2 = manager.crd("Disk", f"{GROUP}/v2", spec=New, status=Status, storage=False)

    @manager.convert(v1, v2)
    async def up(disk):
        assert disk.spec.gb != 13, "hunter2"
        return New(disk.spec.gb * 1000, disk.spec.note, values=disk.spec.values)

    @manager.convert(v2, v1)
    async def down(disk):
        if disk.spec.mb < 0:
            raise tenure.PermanentError("the size is negative")
        return Old(math.ceil(disk.spec.mb / 1000), disk.spec.comment, disk.spec.values)

    with Trial(manager, tenure_sandbox) as trial:
        yield (found := Disks(tenure_sandbox, trial, tmp_path_factory.mktemp("disks")))
        found.kubectl("delete", f"disks.v1.{GROUP}", "--all")
    tenure_sandbox.kubectl("delete", "crd", f"disks.{GROUP}")


def test_a_round_trip_loses_nothing_and_an_edit_wins(disks):
    spec = {"mb": 1900, "comment": "a", "tier": "gold", "values": {"limits": None}}
    disks.apply("exact", "v2", **spec)
    assert disks.spec("exact", "v1") == {"gb": 2, "note": "a", "values": {"limits": None}}
    disks.patch("exact", "v1", '{"spec": {"note": "b"}}')
    assert disks.spec("exact", "v2") == spec | {"comment": "b"}
    disks.patch("exact", "v1", '{"spec": {"gb": 3}}')
    assert disks.spec("exact", "v2") == spec | {"comment": "b", "mb": 3000}
    with pytest.raises(Exception, match="the size is negative"):
        disks.apply("negative", "v2", mb=-1)


@pytest.mark.parametrize("operator", [pytest.param("v1", marks=pytest.mark.full), "v2"])
def test_server_side_apply_moves_a_manifest_and_still_removes_fields(disks, operator):
    name, defaults = f"moved-{operator}", {"comment": "none", "tier": "standard", "values": {}}
    disks.apply(name, "v1", gb=2, note="a")
    disks.patch(name, operator, '{"status": {"phase": "up"}}', "--subresource=status")
    disks.apply(name, "v1", gb=2)
    assert disks.spec(name, "v2") == defaults | {"mb": 2000}
    disks.apply(name, "v1", gb=2, note="a")
    disks.apply(name, "v2", mb=1900, tier="gold")
    assert disks.spec(name, "v2") == defaults | {"mb": 1900, "tier": "gold"}
    disks.apply(name, "v2", mb=1900, comment="b")
    assert disks.spec(name, "v2") == defaults | {"mb": 1900, "comment": "b"}
    disks.apply(name, "v1", gb=4)
    assert disks.spec(name, "v2") == defaults | {"mb": 4000}


def test_objects_that_cannot_be_converted_spoil_no_list_and_lose_nothing(disks):
    deep = '{"a":' * 1200 + "1" + "}" * 1200
    for name, gb in (("good", 1), ("unlucky", 13), ("deep", 1)):
        disks.apply(name, "v1", gb=gb)
    disks.patch("deep", "v1", '{"spec": {"values": ' + deep + "}}")
    listed = disks.kubectl("get", f"disks.v2.{GROUP}", "-ojson")
    assert "it raised AssertionError" in listed and "hunter2" not in listed
    assert "nested too deeply" in listed
    assert disks.spec("good", "v2")["mb"] == 1000
    for name in ("unlucky", "deep"):
        disks.patch(name, "v2", '{"metadata": {"labels": {"a": "b"}}}')
    with pytest.raises(Exception, match="edit it in that version"):
        disks.patch("unlucky", "v2", '{"spec": {"mb": 1}}')
    assert disks.spec("unlucky", "v1")["gb"] == 13
    assert deep in disks.kubectl("get", f"disks.v1.{GROUP}", "deep", "-ojsonpath={.spec.values}")
    disks.apply("unlucky", "v1", gb=14)
    assert disks.spec("unlucky", "v2")["mb"] == 14000
