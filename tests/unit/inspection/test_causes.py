"""Each root cause is named with the lines that show it, and never on a resemblance."""

import json

import pytest
from support.logs import REFUSED, TIMEOUT, URL, failed, journal, klog, loss, lost, stamped, won
from support.objects import at, lease, node, pod

from tenure.inspection.clues import RootCause
from tenure.inspection.doctor.advice import ADVICE

DENIED = (
    'leases.coordination.k8s.io "op" is forbidden: User "system:serviceaccount:ns:op" cannot get'
)
EXPIRED = "x509: certificate has expired or is not yet valid"
LIMITER = "client rate limiter Wait returned an error: context deadline exceeded"
CONFLICT = 'Operation cannot be fulfilled on leases "op": the object has been modified'
RENEWED, HELD = "successfully renewed lease ns/op", "lock is held by op-1 and has not yet expired"
NO_SERVICE = (
    'Post "https://gate.gate.svc:443/": dial tcp 192.0.2.9:443: connect: connection refused'
)

ERRORS = {
    "etcd-slow": [
        "etcdserver: request timed out",
        "etcdserver: leader changed",
    ],
    "etcd-full": ["etcdserver: mvcc: database space exceeded"],
    "etcd-down": [
        "rpc error: code = Unavailable desc = dial tcp 192.0.2.2:2379: connect: connection refused",
    ],
    "api-unreachable": [
        REFUSED,
        f'Get "{URL}": dial tcp 192.0.2.1:443: i/o timeout',
        f'Get "{URL}": dial tcp [2001:db8::1]:443: connect: no route to host',
        f'Get "{URL}": http2: client connection lost',
        "apiserver is shutting down",
        "is forbidden: not yet ready to handle request",
        f'{DENIED}: RBAC: clusterrole.rbac.authorization.k8s.io "system:discovery" not found',
    ],
    "api-overloaded": ["the server has received too many requests and has asked us to try again"],
    "unauthorized": ["Unauthorized", 'is forbidden: User "system:anonymous" cannot get leases'],
    "certificate": [
        f'Get "{URL}": {EXPIRED}: current time 2024-03-01T10:00:00Z is after 2024-03-01T09:59:00Z',
        f'Get "{URL}": tls: failed to verify certificate: x509: unknown authority',
        f'Get "{URL}": remote error: tls: bad certificate',
    ],
    "dns": [
        f'Get "{URL}": dial tcp: lookup api on [::1]:53: read: connection refused',
        f'Get "{URL}": dial tcp: lookup api.example.com: i/o timeout',
    ],
    "webhook": [
        f'Internal error occurred: failed calling webhook "gate.example.com": {NO_SERVICE}',
        'admission webhook "gate.example.com" denied the request: forbidden',
    ],
    "namespace-terminating": [
        "is forbidden: unable to create new content in namespace ns because it is being terminated"
    ],
    "clock-skew": [f"{EXPIRED}: current time 2024-03-01T10:00:00Z is before 2024-03-02T00:00:00Z"],
    "unknown": [
        TIMEOUT,
        LIMITER,
        CONFLICT,
        'Get "https://192.0.2.1": Forbidden',
        "is forbidden: exceeded quota",
        f'an error on the server ("Internal Server Error: {NO_SERVICE}")',
        "the server was unable to return a response in the time allotted",
        f'Get "{URL}": net/http: TLS handshake timeout',
    ],
}


def etcd(seconds, words, **fields):
    return json.dumps({"level": "warn", "ts": at(seconds), "msg": words} | fields) + "\n"


def waited(seconds, delay, url="https://192.0.2.1/api/v1/pods"):
    return stamped(seconds, f"Waited for {delay} due to client-side throttling, request: GET:{url}")


def refusing(seconds, why):
    return stamped(seconds, f'"Unable to authenticate the request" err="{why}"', "E")


def k3s(seconds, words, level="I"):
    return journal(seconds, "k3s[9]", klog(seconds, words, level).strip())


def verdict(tenure, *files):
    (finding,) = tenure("doctor", *files).json
    assert all(line.endswith("]") for line in finding["evidence"])
    return finding["rootCause"], "\n".join(finding["evidence"])


def test_every_cause_has_advice_of_its_own():
    assert len({ADVICE[cause][1] for cause in RootCause}) == len(RootCause)


@pytest.mark.parametrize(("cause", "error"), [(c, e) for c, each in ERRORS.items() for e in each])
def test_an_error_names_its_cause_in_the_finding_and_in_the_term(tenure, cause, error):
    log = loss(error, error, error, TIMEOUT)
    found, quoted = verdict(tenure, log)
    assert found == cause and error[-15:] in quoted and "failed to renew" in quoted
    (term,) = tenure("history", log).json[0]["terms"]
    assert (term["rootCause"], term["fix"]) == (cause, ADVICE[cause][1])
    assert error[-15:] in str(term["evidence"])


def test_rbac_is_one_finding_with_its_cure(tenure):
    (finding,) = tenure("doctor", loss(*[f'{DENIED} resource "leases"'] * 3)).json
    assert (finding["rule"], finding["rootCause"]) == ("locked-out", "forbidden")
    assert "create role" in finding["fix"]


def slow_apply(seconds, took):
    return etcd(seconds, "apply request took too long", took=took)


def lockup(seconds, host="node-a"):
    return journal(seconds, "kernel", "watchdog: BUG: soft lockup - CPU#3 stuck for 31s!", host)


NEIGHBOURS = {
    "a slow fdatasync": (etcd(-2, "slow fdatasync", took="6.1s"), "etcd-slow"),
    "an apply that ended afterwards": (slow_apply(8, "1m2.5s"), "etcd-slow"),
    "etcd 3.3": (
        f"{at(-1)} W | etcdserver: read-only range request took too long (9.1s) to execute\n",
        "etcd-slow",
    ),
    "kine": (
        f'time="{at(-3)}" level=info msg="Slow SQL (started: x) (total time: 7.2s): SELECT"\n',
        "etcd-slow",
    ),
    "milliseconds": (slow_apply(-2, "138.4ms"), "unknown"),
    "a slow second": (slow_apply(-2, "1.2s"), "unknown"),
    "etcd, ten minutes before": (slow_apply(-600, "9s"), "unknown"),
    "etcd, before the last renewal": (slow_apply(-29, "3.1s"), "unknown"),
    "a 429 for the lock": (
        stamped(-3, '"HTTP" URI="/v1/namespaces/ns/leases/op" resp=429'),
        "api-overloaded",
    ),
    "a 429 for another": (
        stamped(-3, '"HTTP" URI="/v1/namespaces/ns/leases/op-2" resp=429'),
        "unknown",
    ),
    "etcd, only afterwards": (slow_apply(25, "5s"), "unknown"),
    "a lockup": (lockup(-1), "process-stalled"),
    "a lockup on another node": (lockup(-1, "node-b"), "unknown"),
    "a clock step by itself": (
        journal(-5, "chronyd[7]", "System clock was stepped by 90.1 seconds"),
        "unknown",
    ),
    "another program's throttling": (waited(-3, "12s", URL), "unknown"),
    "another program's refused request": (stamped(-3, f"watch failed: {REFUSED}"), "unknown"),
}


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_the_neighbours_explain_a_bare_timeout_only_if_they_can(tenure, name):
    line, cause = NEIGHBOURS[name]
    log = "".join(f"[pod/op-0/main] {each}\n" for each in loss(TIMEOUT).splitlines())
    found, quoted = verdict(tenure, log, {"next-door": line}, [pod("op-0", node="node-a")])
    assert found == cause and (cause == "unknown" or "[next-door]" in quoted)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([waited(-4, "11.5s"), failed(-1, LIMITER)], "client-throttled"),
        ([waited(-1, "8s", URL), failed(-1, TIMEOUT)], "client-throttled"),
        ([waited(-4, "1.1s"), failed(-1, LIMITER)], "unknown"),
        ([waited(-4, "11.5s"), failed(-1, TIMEOUT), failed(-1, LIMITER)], "unknown"),
        ([stamped(-6, f"watch failed: {REFUSED}"), failed(-1, TIMEOUT)], "api-unreachable"),
        ([stamped(-6, REFUSED.replace("192.0.2.1", "192.0.2.7")), failed(-1, TIMEOUT)], "unknown"),
        ([stamped(-9, "Unexpected EOF during watch stream event decoding")], "api-unreachable"),
        ([stamped(-6, REFUSED.replace(URL, "https://192.0.2.7/api/v1/query"))], "unknown"),
        (
            [stamped(-9, "Unexpected EOF during watch"), failed(-1, ERRORS["unknown"][-2])],
            "unknown",
        ),
        (
            [failed(-33, REFUSED), failed(-31, REFUSED), failed(-5, "etcdserver: no leader")],
            "etcd-slow",
        ),
        ([failed(-8, REFUSED), failed(-2, f'{DENIED} resource "leases"')], "api-unreachable"),
        ([stamped(-9, "Received signal SIGHUP")], "unknown"),
        ([failed(-65, REFUSED), failed(-1, TIMEOUT)], "unknown"),
        ([stamped(-12, RENEWED), failed(-10, CONFLICT), stamped(-8, HELD)], "lock-stolen"),
        ([stamped(-50, RENEWED), failed(-10, CONFLICT), stamped(-8, HELD)], "unknown"),
        ([failed(-10, CONFLICT), stamped(-8, HELD)], "unknown"),
        ([stamped(-11, RENEWED), stamped(-1, f"Failed to release lock: {CONFLICT}")], "unknown"),
    ],
)
def test_what_the_leader_itself_logged_before(tenure, lines, cause):
    assert verdict(tenure, won() + "".join(lines) + lost())[0] == cause


@pytest.mark.parametrize(
    ("reasons", "cause"),
    [
        ([EXPIRED], "certificate"),
        (["invalid bearer token, service account token is not valid yet"], "clock-skew"),
        (["invalid bearer token, service account token has expired"], "unauthorized"),
        ([EXPIRED, "invalid bearer token"], "unauthorized"),
    ],
)
def test_the_api_server_says_why_it_answered_401(tenure, reasons, cause):
    server = "".join(refusing(-2, why) for why in reasons)
    assert verdict(tenure, loss(*["Unauthorized"] * 3), server)[0] == cause


@pytest.mark.parametrize("step", [7200, -7200])
def test_a_stepped_clock_is_the_cause_of_a_certificate_error(tenure, step):
    def line(seconds, words, level="I"):
        seconds += step if seconds > -20 else 0
        return journal(seconds, "op[7]", klog(seconds, words, level).strip())

    first, *rest = loss(EXPIRED, EXPIRED, line=line).splitlines(True)
    stepped = journal(step - 10, "chronyd[8]", f"System clock was stepped by {step}.0 seconds")
    log = first + stepped + "".join(rest)
    assert verdict(tenure, log)[0] == "clock-skew"
    assert len(tenure("history", log).json[0]["terms"]) == 1


def test_a_silence_that_outlasts_the_lease_is_a_stall(tenure):
    log = won() + stamped(-52, RENEWED) + stamped(-50, RENEWED) + failed(0, LIMITER) + lost()
    assert verdict(tenure, log, [lease("op", "op-1", 20, acquired=-30)])[0] == "process-stalled"


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("another writer changed the lock; it names 'b'", "lock-stolen"),
        ("the event loop has hung for 10s", "process-stalled"),
        ("timed out waiting for the condition (last error: connection refused)", "api-unreachable"),
    ],
)
def test_tenures_own_reasons(tenure, reason, cause):
    assert verdict(tenure, f"{at(0)} ERROR failed to renew lease ns/op: {reason}\n")[0] == cause


def ended(name, container, seconds, restarts=1, message=""):
    last = {"terminated": {"finishedAt": at(seconds), "reason": "Error", "message": message}}
    status = {"name": container, "restartCount": restarts, "lastState": last}
    return pod(name, node="node-a") | {"status": {"containerStatuses": [status]}}


def test_statuses_are_neighbours_too(tenure):
    log = "".join(f"[pod/op-0/main] {each}\n" for each in loss(TIMEOUT).splitlines())
    server = ended("api-a", "kube-apiserver", -9)
    assert verdict(tenure, log, [server])[0] == "unknown"
    server["metadata"]["namespace"] = "kube-system"
    assert verdict(tenure, log, [server])[0] == "api-unreachable"
    for kind, value, cause in (
        ("NetworkUnavailable", "True", "api-unreachable"),
        ("Ready", "Unknown", "unknown"),
    ):
        condition = {"type": kind, "status": value, "lastTransitionTime": at(-5), "reason": "x"}
        objects = [
            node("node-a") | {"status": {"conditions": [condition]}},
            pod("op-0", node="node-a"),
        ]
        found, quoted = verdict(tenure, log, objects)
        assert found == cause and f"{kind} became {value}" in quoted


def test_unknown_says_what_to_collect_even_when_the_lock_has_no_name(tenure):
    result = tenure("doctor", klog(0, "leaderelection lost", "F"))
    (finding,) = result.json
    assert (result.status, finding["rootCause"]) == (1, "unknown")
    assert "Collect the logs of etcd" in finding["fix"]


def test_lines_with_no_time_still_give_their_cause(tenure):
    assert (
        verdict(tenure, loss(REFUSED, line=lambda _, words, level="": f"{words}\n"))[0]
        == "api-unreachable"
    )


@pytest.mark.parametrize(
    "log",
    [
        loss(TIMEOUT) + stamped(2 * 3600, "all is well"),
        won() + stamped(0, "leader election lost", "W"),
        won()
        + stamped(-1, "Received SIGTERM or SIGINT signal")
        + stamped(0, "leaderelection lost", "F"),
        won() + stamped(0, "failed to renew lease ns/op: context canceled"),
        "".join(failed(time, REFUSED) for time in (0, 2, 4)) + stamped(400, "all is well"),
        "".join(failed(time, REFUSED) for time in (0, 2, 4)) + won(6),
        failed(0, REFUSED) + failed(20, f'{DENIED} resource "leases"'),
        failed(0, f'{DENIED} resource "leases"') + stamped(400, "all is well"),
        won() + stamped(0, "Signal received: terminated") + lost(),
        won() + failed(0, f'Get "{URL}": context canceled') + lost(),
        won(line=k3s) + journal(-1, "systemd[1]", "Stopping k3s.service...") + lost(line=k3s),
        won() + "".join(failed(time, CONFLICT) for time in (0, 15, 30)),
        won() + "".join(failed(time, REFUSED) for time in (0, 2, 4)) + stamped(50, "all is well"),
    ],
    ids=[
        "old",
        "shutdown",
        "signal",
        "cancelled",
        "errors that ended",
        "won",
        "restart",
        "one 403",
        "another signal",
        "a cancelled request",
        "systemd",
        "conflicts",
        "a leader's blip",
    ],
)
def test_what_is_over_or_was_meant_is_no_finding(tenure, log):
    assert tenure("doctor", log).json == []


def test_errors_with_no_leader_are_a_finding_unless_the_lock_is_held(tenure):
    log = "".join(failed(time, ERRORS["dns"][0]) for time in (-4, -2, 0))
    (finding,) = tenure("doctor", log).json
    assert (finding["rule"], finding["rootCause"]) == ("cannot-elect", "dns")
    assert (
        tenure("doctor", log, [lease("op", "op-1"), lease("n", "n", 1, "kube-node-lease")]).json
        == []
    )


@pytest.mark.parametrize(("restarts", "rule"), [(1, "lost-lease"), (12, "restart-loop")])
def test_a_pods_last_words_are_read_from_its_status(tenure, restarts, rule):
    local = loss(REFUSED, line=lambda *args: klog(*args, hours=-5))
    (finding,) = tenure("doctor", [ended("op-0", "main", 1, restarts, local)]).json
    assert (finding["rule"], finding["object"], finding["rootCause"]) == (
        rule,
        "ns/op",
        "api-unreachable",
    )
    assert "2024-03-01T10:00:00Z op-0: failed to renew" in finding["evidence"][-1]


def test_restarts_in_a_table_and_a_previous_log_are_a_restart_loop(tenure):
    table = "NAME  READY  STATUS   RESTARTS     AGE\nop-0  1/1    Running  9 (2m ago)  3d\n"
    paste = f"$ kubectl -n ns get pods\n{table}$ kubectl -n ns logs op-0 -p\n{loss(TIMEOUT)}"
    assert [each["rule"] for each in tenure("doctor", paste).json] == ["restart-loop"]


def test_locks_lost_together_are_one_incident_that_comes_first(tenure):
    names = [f"ns/op-{number}" for number in range(8)]
    logs = [
        "".join(
            loss(REFUSED if number % 2 else TIMEOUT, seconds=wave + number, lock=name).replace(
                won(wave + number - 600, name), won(wave + number - 30, name)
            )
            for wave in (0, 50, 100)
        )
        for number, name in enumerate(names)
    ]
    private = loss(*["Unauthorized"] * 3, seconds=20, lock="ns/other")
    first, second = tenure("doctor", private, *logs).json
    assert (first["rule"], first["rootCause"], first["objects"]) == (
        "incident",
        "api-unreachable",
        names,
    )
    assert (second["object"], second["rootCause"]) == ("ns/other", "unauthorized")
    terms = [term for each in tenure("history", *logs).json for term in each["terms"]]
    assert [term["rootCause"] for term in terms] == ["api-unreachable"] * 24


def test_one_programs_error_is_not_the_cause_of_a_whole_incident(tenure):
    logs = [loss(TIMEOUT if n else REFUSED, seconds=n, lock=f"ns/op-{n}") for n in range(8)]
    assert verdict(tenure, *logs)[0] == "unknown"


def test_credentials_are_never_quoted(tenure):
    error = 'Get "https://me:hunter2@192.0.2.1/apis/x?token=hunter2": Bearer hunter2: EOF'
    result = tenure(
        "doctor", won() + stamped(-3, error + " connect: ") + failed(-1, error) + lost()
    )
    assert "EOF" in result.out and "hunter2" not in result.out


@pytest.mark.parametrize(
    "words",
    ["api_key=hunter2", "--token hunter2", "Authorization: Token hunter2", "me:hunter2@proxy:80"],
)
def test_nor_are_credentials_in_other_spellings(tenure, words):
    assert "hunter2" not in verdict(tenure, loss(f"exec failed: {words}"))[1]


@pytest.mark.parametrize("words", ["Received signal 15", f'Get "{URL}": x509: unknown authority'])
def test_another_program_in_the_journal_does_not_speak_for_the_leader(tenure, words):
    log = won(line=k3s) + journal(-5, "sshd[7]", words) + lost(line=k3s)
    assert verdict(tenure, log)[0] == "unknown"


def test_a_lockup_that_may_be_any_nodes_yields_to_a_slow_etcd(tenure):
    assert verdict(tenure, loss(TIMEOUT), lockup(-1), slow_apply(-1, "9s"))[0] == "etcd-slow"


def test_different_faults_at_one_time_are_no_incident(tenure):
    logs = [loss(ERRORS[cause][0], lock=f"ns/{cause}") for cause in ("certificate", "dns")]
    assert [each["rootCause"] for each in tenure("doctor", *logs).json] == ["certificate", "dns"]


def test_the_old_schedulers_last_words(tenure):
    assert "lost master" in verdict(tenure, won() + stamped(0, "lost master", "F"))[1]
