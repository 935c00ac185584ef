"""What a storage migration selects, mends and resumes."""

import json

import pytest

from tenure import TenureError
from tenure.admin.storage.checkpoint import LONGEST_PAUSE, Checkpoint, Position
from tenure.admin.storage.pruning import Schemas, missing
from tenure.admin.storage.selection import select
from tenure.admin.storage.versions import Versions
from tenure.kube.resources import Resource
from tenure.kube.survey import Served, Survey

SERVED = [
    Served(Resource(group, "v1", plural, ""), frozenset({"list", "patch"}), frozenset(short), "")
    for group, plural, *short in [("", "events"), ("", "services", "svc"), ("k.dev", "services")]
]


@pytest.mark.parametrize(
    ("include", "exclude", "names", "unlisted"),
    [
        (["*"], [], ["services", "services.k.dev"], ["dead.dev/v1"]),
        (["*"], ["services", "*.dead.dev"], ["services.k.dev"], []),
        (["services", "SVC", "events"], [], ["services", "events"], []),
        (["*.k.dev"], [], ["services.k.dev"], []),
        (["unknown"], [], [], ["dead.dev/v1"]),
    ],
)
def test_patterns_select_resources_and_the_dead_groups_that_matter(
    include, exclude, names, unlisted
):
    chosen, dead = select(Survey(SERVED, {"dead.dev/v1": "503"}), include, exclude)
    assert ([each.resource.name for each in chosen], dead) == (names, unlisted)


def test_mending_merges_a_managers_entries_and_leaves_other_versions_alone():
    def entry(version, *fields):
        owned = {"f:spec": {f"f:{field}": {} for field in fields}}
        return {"manager": "m", "apiVersion": f"g/{version}", "fieldsV1": owned}

    versions = Versions("w.g", "1", "v2", ("v1", "v2"), ("v1", "v2", "v3"), 0)
    entries = [entry("v0", "a"), entry("v1", "b"), entry("v2", "c"), entry("v3", "d")]
    assert versions.mended(entries) == [entry("v2", "a", "b", "c"), entry("v3", "d")]


def test_mending_keeps_the_ownership_of_a_field_that_gains_children():
    entries = [
        {"apiVersion": "g/v1", "fieldsV1": {"f:spec": {}, "f:size": {}}},
        {"apiVersion": "g/v2", "fieldsV1": {"f:spec": {"f:a": {}}, "f:size": {}}},
    ]
    (merged,) = Versions("w.g", "1", "v2", ("v1", "v2"), ("v1", "v2"), 0).mended(entries)
    assert merged["fieldsV1"] == {"f:spec": {".": {}, "f:a": {}}, "f:size": {}}


def record(**properties):
    return {"type": "object", "properties": properties}


OPEN, TEXT = {"x-kubernetes-preserve-unknown-fields": True}, {"type": "string"}
ITEM, A_B = 'k:{"a":"1"}', {"f:a": {}, "f:b": {}}


@pytest.mark.parametrize(
    ("schema", "fields", "lost"),
    [
        (record(a=TEXT), {".": {}, **A_B}, [".spec.b"]),
        (record(a=TEXT) | OPEN, A_B, []),
        (record(a=record()) | OPEN, {"f:a": {"f:x": {}}}, [".spec.a.x"]),
        (record() | {"additionalProperties": record(a=TEXT)}, {"f:k": A_B}, [".spec.k.b"]),
        (record() | {"additionalProperties": True}, A_B, []),
        ({"type": "array", "items": record(a=TEXT)}, {ITEM: A_B}, [".spec[].b"]),
        ({"type": "array", "items": record(a=TEXT)} | OPEN, {ITEM: A_B}, []),
        (record() | {"x-kubernetes-embedded-resource": True}, {"f:metadata": A_B}, []),
    ],
)
def test_fields_count_as_dropped_as_the_server_prunes_them(schema, fields, lost):
    entry = {"apiVersion": "g/v1", "fieldsV1": {"f:metadata": A_B, "f:spec": fields}}
    schemas = Schemas("1", (("", record(spec=schema)), ("v2", record())))
    kept, paths = schemas.dropped([entry])
    assert (paths, kept == [entry]) == (lost, not lost)
    assert schemas.dropped(kept) == (kept, [])


def test_a_conversion_loses_only_values_that_have_no_counterpart():
    before = {"a": [{"b": 0, "c": 1}], "short": [1, 2], "changed": 1, "empty": {}}
    after = {"a": [{"c": 1}], "short": [1], "changed": 2, "new": 1}
    assert list(missing(before, after)) == [".a[].b", ".short[]"]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    Checkpoint("flags", resume=True).save("secrets", Position("hash", "token"))
    return next(tmp_path.rglob("*.json"))


def test_a_checkpoint_serves_only_the_same_flags_and_storage_version(saved):
    assert Checkpoint("flags", resume=True).position("secrets", "hash").token == "token"
    assert not Checkpoint("flags", resume=True).position("secrets", "new hash").token
    assert not Checkpoint("other flags", resume=True).resumed
    assert not Checkpoint("flags", resume=False).resumed


def test_an_old_or_damaged_checkpoint_starts_the_run_again(saved):
    stored = json.loads(saved.read_text())
    for text in (json.dumps(stored | {"savedAt": stored["savedAt"] - LONGEST_PAUSE}), "{", ""):
        saved.write_text(text)
        assert not Checkpoint("flags", resume=True).resumed


def test_a_state_folder_that_cannot_be_written_names_the_fix(saved, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(saved))
    with pytest.raises(TenureError, match="set XDG_STATE_HOME"):
        Checkpoint("flags", resume=True).save("secrets", Position("hash"))
