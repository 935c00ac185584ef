"""The parts of the webhooks that need no API server."""

import asyncio
import json
from datetime import UTC, datetime
from types import SimpleNamespace

import msgspec
import pytest

import tenure
from tenure.runtime.cache.store import Store
from tenure.runtime.client.access import Taps
from tenure.runtime.client.call import Call
from tenure.runtime.spec.declarations import CacheSpec
from tenure.runtime.webhooks.certificates import joined, successor
from tenure.runtime.webhooks.conversion import Converter
from tenure.runtime.webhooks.keeping import PREFIX, UNCONVERTED
from tenure.runtime.webhooks.nesting import Folds, depth
from tenure.runtime.webhooks.reviews import admit

ACCESS = SimpleNamespace(taps=Taps())


def test_replicas_whose_mounts_differ_agree_on_a_bundle_and_drop_the_old_authority_in_the_end():
    old, new = (successor(None, "a.test", datetime.now(UTC)).chain for _ in range(2))
    assert joined(old, new, settled=False) == new + old
    assert joined(new + old, old, settled=True) == new + old
    assert joined(new + old, new, settled=False) == new + old
    assert joined(new + old, new, settled=True) == new
    assert joined(old, b"", settled=True) == old


@pytest.mark.parametrize("levels", [1, 199, 200, 201, 400, 5000])
def test_json_of_any_depth_is_decoded_and_comes_back_unchanged(levels):
    text, folds = rb'{"]\\":"\"{","a":' * levels + b"[]" + b"}" * levels, Folds()
    assert depth(text) == levels + 1
    assert folds.unfold(msgspec.json.encode(msgspec.json.decode(folds.fold(text)))) == text


def test_a_webhook_waits_for_a_cache_that_is_still_filling():
    manager, store = tenure.Manager("op"), Store(CacheSpec("configmaps"))

    @manager.validate("pods")
    async def check(obj, old):
        asyncio.get_running_loop().call_soon(store.filled.set)
        store.readable()

    declared, request = manager.declarations, {"object": {"metadata": {}}}
    answer = admit(declared.admissions[0], declared, ACCESS, Folds(), request)
    assert asyncio.run(answer) == {"allowed": True}


def convert(obj, version):
    """Through three versions, of which the stored one is the coarsest."""
    manager = tenure.Manager("op")
    gb, mb, kb = (
        manager.crd("Disk", f"a.test/v{n}", spec=msgspec.defstruct(u, [(u, int)]), storage=n == 1)
        for n, u in enumerate(("gb", "mb", "kb"), 1)
    )

    @manager.convert(gb, mb)
    def up(disk):
        labels = {"size": str(disk.spec.gb)}
        return {"spec": {"mb": disk.spec.gb * 1000}, "metadata": {"labels": labels}}

    manager.convert(mb, gb)(lambda disk: {"spec": {"gb": disk.spec.mb // 1000}})
    manager.convert(mb, kb)(lambda disk: {"spec": {"kb": disk.spec.mb * 1000}})
    manager.convert(kb, mb)(lambda disk: {"spec": {"mb": disk.spec.kb // 1000}})
    converter = Converter(manager.declarations, Call(ACCESS, "conversion"), Folds(), ())
    return asyncio.run(converter.convert(obj, f"a.test/{version}"))


def disk(version, annotations=None, **spec):
    metadata = {"name": "a", "annotations": annotations or {}}
    return {"apiVersion": f"a.test/{version}", "kind": "Disk", "metadata": metadata, "spec": spec}


def test_a_chain_of_conversions_loses_nothing():
    stored = convert(disk("v3", kb=1_900_500), "v1")
    specs = [convert(stored, version)["spec"] for version in ("v1", "v2", "v3")]
    assert specs == [{"gb": 1}, {"mb": 1900}, {"kb": 1_900_500}]


@pytest.mark.parametrize("spec", [{}, {"gb": "many"}, {"gb": -1}], ids=["lacks", "type", "label"])
@pytest.mark.parametrize("version", ["v2", "v3"])
def test_a_stored_object_that_cannot_be_converted_says_so_and_comes_back_whole(spec, version):
    shown = convert(disk("v1", **spec), version)
    assert shown["spec"] == {} and UNCONVERTED in shown["metadata"]["annotations"]
    with pytest.raises(msgspec.ValidationError, match=UNCONVERTED):
        msgspec.convert(shown | {"status": None}, tenure.CustomResource)
    back = convert(shown, "v1")
    assert back["spec"] == spec and UNCONVERTED not in back["metadata"].get("annotations", {})


def test_an_object_too_large_to_be_kept_is_shown_and_cannot_be_written_back():
    shown = convert(disk("v1", gb="x" * 300_000), "v2")
    assert len(json.dumps(shown)) < 1000
    with pytest.raises(tenure.TenureError, match="edit it in that version"):
        convert(shown, "v1")


@pytest.mark.parametrize("text", ["{", "[1]", '[{"path": []}]', "[" * 20_000], ids=range(4))
def test_annotations_that_make_no_sense_are_ignored(text):
    annotations = {PREFIX + name: text for name in ("v2", "original", "failed")}
    assert convert(disk("v1", annotations, gb=1), "v2")["spec"] == {"mb": 1000}
