"""Saved objects, folders and archives."""

import bz2
import gzip
import io
import json
import lzma
import os
import tarfile
import tracemalloc
import zipfile

import pytest
import yaml
from support.objects import lease, legacy, pod

from tenure.errors import TenureError
from tenure.inspection.analysis.elections import elections
from tenure.inspection.evidence import Evidence
from tenure.inspection.sources.files import pasted, walking
from tenure.inspection.sources.files.reader import read_paths

A, B = lease("a", "op-0_1"), lease("b", "op-1_1", renewed=-2)
BOTH = {"ns/a": ("op-0_1", "active"), "ns/b": ("op-1_1", "active")}
ACQUIRED = "2024-03-01T09:50:00Z I0301 09:50:00.0 1 le.go:1] successfully acquired lease ns/c\n"
IMAGE = "must-gather.local.1/quay-io-mg-sha256-0abc"


def listed(*items, kind="List"):
    return {"apiVersion": "v1", "items": list(items), "kind": kind}


def bare(obj):
    return {key: value for key, value in obj.items() if key not in ("kind", "apiVersion")}


def raw(content):
    return content.encode() if isinstance(content, str) else content


def tar(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(raw(content))
            archive.addfile(member, io.BytesIO(raw(content)))
    return packed.getvalue()


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(raw(content))
        read_paths(evidence := Evidence(), [str(tmp_path / n.split("/")[0]) for n in files])
        return evidence

    return read


def leaders(evidence):
    return {election.lock: (election.holder, election.state) for election in elections(evidence)}


def the_gap(evidence):
    (gap,) = evidence.gaps
    return gap.message


FORMS = {
    "yaml list": yaml.dump(listed(A, B)),
    "yaml documents": yaml.dump_all([A, B], explicit_start=True),
    "yaml files joined by cat": yaml.dump(A) + yaml.dump(B),
    "yaml items alone": yaml.dump([A, B]),
    "yaml in another key order": yaml.dump_all([dict(reversed(A.items())), B], sort_keys=False),
    "json list": json.dumps(listed(A, B), indent=4),
    "json without indentation": json.dumps(listed(A, B), indent=0),
    "json array": json.dumps([A, B], indent=2),
    "json from the API": json.dumps(listed(bare(A), bare(B), kind="LeaseList")),
    "json lines": f"{json.dumps(A)}\n{json.dumps(B)}\n",
    "json back to back": json.dumps(A, indent=2) + json.dumps(B, indent=2),
    "json on one long line": json.dumps(listed(A | {"x": "y" * 3_000_000}, B)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_way_of_saving_objects_gives_the_same_leaders(read, form, encoding):
    text = FORMS[form] if encoding == "utf-8" else FORMS[form].replace("\n", "\r\n")
    evidence = read({"saved": text.encode(encoding)})
    assert (leaders(evidence), evidence.gaps) == (BOTH, [])


GATHERED = {
    f"{IMAGE}/namespaces/ns/coordination.k8s.io/leases/a.yaml": yaml.dump(A),
    f"{IMAGE}/namespaces/ns/core/configmaps.yaml": yaml.dump(listed(legacy("old", "x", -900))),
    f"{IMAGE}/namespaces/ns/core/pods.yaml": yaml.dump(listed(pod("op-0"), kind="PodList")),
    f"{IMAGE}/namespaces/ns/apps/deployments.yaml": "kind: List\nitems: [unread",
    f"{IMAGE}/namespaces/ns/pods/op-2/main/main/logs/current.log": ACQUIRED,
    f"{IMAGE}/version": "4.14",
    f"{IMAGE}/timestamp": "2024-03-01 11:00:00.123456789 +0100 CET m=+0.1\n",
}
PACKED = {
    "folder": {f"mg/{name}": content for name, content in GATHERED.items()},
    "tar": {"mg": tar(GATHERED)},
    "tar.gz": {"mg": gzip.compress(tar(GATHERED))},
    "tar.xz": {"mg": lzma.compress(tar(GATHERED))},
    "tar.bz2": {"mg": bz2.compress(tar(GATHERED))},
    "zip": {"mg": zipped(GATHERED)},
    "nested": {"mg": tar({"case.zip": zipped({"mg.tgz": gzip.compress(tar(GATHERED))})})},
}


@pytest.mark.parametrize("form", PACKED)
def test_must_gather_reads_the_same_however_it_is_packed(read, form):
    evidence = read(PACKED[form])
    found = [(e.name, e.state, e.pod_name) for e in elections(evidence)]
    assert found == [("a", "active", "op-0"), ("c", "unknown", "op-2"), ("old", "expired", None)]
    assert (evidence.gaps, evidence.pods_listed) == ([], {"ns"})
    name = elections(evidence)[0].sources["holder"]
    assert name.startswith("mg")
    assert name.endswith(".../namespaces/ns/coordination.k8s.io/leases/a.yaml")


@pytest.mark.parametrize("fraction", ["", ".5", ".123456789"])
def test_a_timestamp_at_the_end_of_an_archive_dates_what_came_before(read, fraction):
    files = {"a.yaml": yaml.dump(A), "timestamp": f"2024-03-01 07:00:00{fraction} -0500 EST"}
    assert leaders(read({"mg.tar": tar(files)})) == {"ns/a": ("op-0_1", "expired")}


@pytest.mark.parametrize(("apart", "state"), [(100, "active"), (86400, "unknown")])
def test_files_side_by_side_date_each_other_only_when_close_in_time(read, apart, state):
    evidence = read({"a.yaml": yaml.dump(A), "b.yaml": yaml.dump(lease("b", "x", apart))})
    assert leaders(evidence)["ns/a"] == ("op-0_1", state)


DUMPED_PODS = json.dumps({"kind": "PodList", "items": [bare(pod("op-2"))]}, indent=4) + "\n"
DUMPED_LOG = (
    f"==== START logs for container main of pod ns/op-2 ====\n{yaml.dump(A)}{ACQUIRED}"
    "==== END logs for container main of pod ns/op-2 ====\n"
)


@pytest.mark.parametrize(
    "files",
    [
        {"dump/ns/pods.json": DUMPED_PODS, "dump/ns/op-2/logs.txt": DUMPED_LOG},
        {"dump": DUMPED_PODS + DUMPED_LOG},
    ],
)
def test_a_dump_names_the_leader_from_its_logs_and_says_that_it_has_no_leases(read, files):
    evidence = read(files)
    assert [(e.lock, e.pod_name, e.node) for e in elections(evidence)] == [
        ("ns/c", "op-2", "worker-1")
    ]
    assert evidence.pods_listed == {"ns"}
    assert "has no Leases" in the_gap(evidence)


@pytest.mark.parametrize(
    ("path", "writer"),
    [
        ("pods/ns_op-2_0a-1b/main/0.log", "op-2"),
        (f"containers/op-2_ns_main-{'0' * 64}.log", "op-2"),
        ("ticket/attachments/logs.txt", None),
    ],
)
def test_a_logs_path_names_its_pod_only_in_a_known_layout(read, path, writer):
    assert [event.pod for event in read({path: ACQUIRED}).events] == [writer]


def test_a_list_of_pods_may_be_partial_and_is_no_empty_cluster(read):
    evidence = read({"pods.yaml": yaml.dump(listed(pod("op-0")))})
    assert evidence.pods_listed == set()
    assert "pods.yaml holds no locks" in the_gap(evidence)


def test_an_empty_list_is_an_answer(read):
    assert read({"none.yaml": yaml.dump(listed())}).gaps == []


@pytest.mark.parametrize("content", ["", "hello\n", "kind: Service\n", bytes(range(256)) * 9])
def test_a_useless_path_is_named_and_so_is_a_useless_file_among_a_few(read, content):
    evidence = read({"junk": content, "case/junk": content, "case/a.yaml": FORMS["yaml list"]})
    assert leaders(evidence) == BOTH
    path, file = evidence.gaps
    assert path.message.startswith("junk holds no lock") and path.hides_elections
    assert (file.message, file.hides_elections) == ("no usable fact is in case/junk", False)


def test_a_missing_path_is_an_error(tmp_path):
    with pytest.raises(TenureError, match="gone: No such file"):
        read_paths(Evidence(), [str(tmp_path / "gone")])


def test_standard_input_may_be_an_archive(monkeypatch):
    packed = zipped({"a.yaml": FORMS["yaml list"]})
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(packed)))
    read_paths(evidence := Evidence(), ["-"])
    assert [lock.source.name for lock in evidence.locks] == ["stdin:a.yaml"] * 2


def test_a_pipe_or_a_loop_in_a_folder_is_passed_over(read, tmp_path):
    (tmp_path / "case").mkdir()
    os.mkfifo(tmp_path / "case/pipe")
    (tmp_path / "case/loop").symlink_to(tmp_path)
    assert leaders(read({"case/a.yaml": FORMS["yaml list"]})) == BOTH


@pytest.mark.parametrize("form", ["yaml list", "json list"])
@pytest.mark.parametrize("before", ["holderIdentity", "spec"])
def test_a_list_cut_short_keeps_its_whole_items_and_releases_nothing(read, form, before):
    evidence = read({"cut": FORMS[form][: FORMS[form].rindex(before)]})
    assert [lock.holder for lock in evidence.locks] == ["op-0_1"]
    assert the_gap(evidence).startswith("cut")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_archive_cut_short_is_read_up_to_the_cut(read, pack):
    whole = pack(tar({"a.yaml": FORMS["yaml list"], "rest": os.urandom(200_000)}))
    evidence = read({"mg": whole[:100_000]})
    assert leaders(evidence) == BOTH
    assert "is damaged" in evidence.gaps[0].message


def aliases():
    levels = (f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]\n" for n in range(1, 12))
    return "kind: Lease\nl0: &l0 [x]\n" + "".join(levels) + "spec: {holderIdentity: *l11}\n"


def layered():
    packed = b"x"
    for _ in range(walking.MAX_LAYERS + 1):
        packed = gzip.compress(packed)
    return packed


def long_header():
    member = tarfile.TarInfo("x" * 3_000_000)
    return member.tobuf()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (aliases, "aliases expand"),
        (lambda: "kind: Lease\nspec: " + "[" * 200_000, "nest"),
        (lambda: "kind: Lease\nspec: " + "[" * 101 + "]" * 101, "over 100 levels"),
        (lambda: '{"kind": "Lease", "spec": ' + "[" * 200_000, "nested too deeply"),
        (layered, "over 8 layers"),
        pytest.param(
            lambda: bz2.compress(b"x" * (1 << 20)) * 10_000,
            "over 500 times",
            marks=pytest.mark.slow,
        ),
        (long_header, "header is over"),
        (lambda: b"\x28\xb5\x2f\xfd...", "zstd; unpack it"),
        (lambda: b"PK\3\4...", "is damaged"),
    ],
)
def test_a_file_past_a_limit_is_named_and_the_others_are_read(read, make, reason):
    evidence = read({"bad": make(), "good": FORMS["yaml list"]})
    assert leaders(evidence) == BOTH
    assert the_gap(evidence).startswith("bad")
    assert reason in the_gap(evidence)


@pytest.mark.parametrize(
    ("module", "limit", "reason"),
    [
        (walking, "MAX_FILES", "over 1 files"),
        (walking, "MAX_UNPACKED", "unpacks to over"),
        (walking, "MAX_HELD_ZIP", "give it as its own file"),
        (pasted, "MAX_DOCUMENT", "a document is over"),
    ],
)
def test_each_limit_on_size_holds(read, monkeypatch, module, limit, reason):
    monkeypatch.setattr(module, limit, 1)
    evidence = read({"big": tar({"in.zip": zipped({"a.yaml": yaml.dump(A)})})})
    assert evidence.locks == []
    assert reason in evidence.gaps[0].message


@pytest.mark.slow
@pytest.mark.parametrize("filler", [b"x" * 99 + b"\n", b"x" * 100], ids=["lines", "one line"])
def test_a_long_log_is_not_held_in_memory_even_without_newlines(tmp_path, filler):
    (tmp_path / "log").write_bytes(filler * 400_000 + b"\n" + ACQUIRED.encode())
    tracemalloc.start()
    try:
        read_paths(evidence := Evidence(), [str(tmp_path / "log")])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(evidence.events) == 1
    assert peak < 20_000_000
