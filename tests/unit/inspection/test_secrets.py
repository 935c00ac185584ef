"""No output repeats a part of the evidence that was not recognised."""

import json

import pytest
from support.logs import REFUSED, TIMEOUT, URL, failed, lost, stamped, won
from support.objects import at, lease, node, pod

SECRETS = [
    "secretAccessKey=hunter2",
    "Server=db;Uid=sa;Pwd=hunter2;",
    "Cookie: session=hunter2",
    'password="correct hunter2 staple"',
    "hunter2",
    "postgres://me:hunter2 hunter2@db/x",
    "https://hooks.example.com/hunter2",
]
ERRORS = [
    "{0}",
    f"{REFUSED} {{0}}",
    f"{{0}}: {REFUSED}",
    'admission webhook "gate" denied the request: {0}',
    "ValidatingAdmissionPolicy {0} denied",
    "rpc error: code = Unavailable {0} 192.0.2.2:2379",
    'User "op" cannot get resource "leases" {0}',
]


def everything_said(tenure, tmp_path, *files):
    runs = [tenure(command, *files) for command in ("history", "leaders", "doctor --report r.html")]
    return "".join(run.out + run.err for run in runs) + (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("secret", SECRETS)
def test_a_line_is_quoted_without_what_else_it_holds(tenure, tmp_path, secret):
    logs = [
        stamped(-600, f"successfully acquired lease ns/op-{n} {secret}")
        + failed(-2, error.format(secret), f"ns/op-{n}") * 3
        + stamped(0, f"failed to renew lease ns/op-{n}: {secret}")
        + json.dumps({"ts": at(1), "msg": "failed", "error": f"leader election lost {secret}"})
        for n, error in enumerate(ERRORS)
    ]
    said = everything_said(tenure, tmp_path, *logs)
    assert all(f"failed to renew lease ns/op-{n}" in said for n in range(len(ERRORS)))
    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        ("apply request took too long {0} took=9s {0}", "took=9s"),
        (f'Get "{URL}": {{0}}: connect: connection refused {{0}}', "connection refused"),
        ("watch of {0} ended: http2: client connection lost {0}", "client connection lost"),
    ],
)
def test_nor_is_a_neighbours_line(tenure, tmp_path, words, kept):
    log = won() + stamped(-5, words.format("Pwd=hunter2")) + failed(-1, TIMEOUT) + lost()
    said = everything_said(tenure, tmp_path, log)
    assert kept in said and "hunter2" not in said


def test_nor_are_flags_addresses_statuses_and_fields(tenure, tmp_path):
    flags = ["--leader-elect-lease-duration=1s", "--leader-election-redis-auth=hunter2"]
    replica = pod("op-0", args=flags)
    address = {"name": "KUBERNETES_MASTER", "value": "https://me:hun/ter2@m:443/?k=hunter2"}
    replica["spec"]["containers"][0]["env"] = [address]
    condition = {"type": "Ready", "status": "Unknown", "lastTransitionTime": at(-3)}
    host = node("worker-1") | {"status": {"conditions": [condition | {"message": "hunter2"}]}}
    log = won() + lost() + stamped(5, "ns/op is led by op-1 Pwd=hunter2")
    log = "".join(f"[pod/op-0/main] {line}\n" for line in log.splitlines())
    said = everything_said(tenure, tmp_path, [lease("op", "op-0_1"), replica, host], log)
    assert all(kept in said for kept in ("lease-duration=1s", "https://m:443", "became Unknown"))
    assert "ter2" not in said
