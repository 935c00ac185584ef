"""Rules on who holds a lock: nobody, a dead pod, or several replicas at once."""

import json
from collections.abc import Iterator

from tenure.election.lock.annotation import LEADER
from tenure.election.lock.locks import MARK
from tenure.inspection.analysis.quotes import cite, when
from tenure.inspection.analysis.summary import CLIENT_GO, HELD_FOR_LIFE, State
from tenure.inspection.clues import RootCause
from tenure.inspection.doctor.advice import advice_for
from tenure.inspection.doctor.case import Case
from tenure.inspection.doctor.finding import Finding, fix, kubectl
from tenure.inspection.evidence import ElectionEvent, Lock
from tenure.inspection.sources.shapes import SPRING_PREFIX
from tenure.inspection.times import format_span, format_time

LEGACY = ("configmaps", "endpoints")
COLLECTED = (
    "The garbage collector frees such a lock, so check that kube-controller-manager is running and "
    "read its log. A deletion by hand could remove a successor's lock."
)
WITH_TIMES = ("-o", "yaml", "--show-managed-fields")


def expired_lock(case: Case) -> Iterator[Finding]:
    for contest in case.contests:
        election, record = contest.election, contest.election.record
        if election.state is not State.EXPIRED or not record or not record.renewed:
            continue
        if election.whole:
            continue
        silent = format_span(record.source.time - record.renewed)
        evidence = [_describe(record)]
        if record.note:
            evidence.append(cite(record.note, record.source.name))
        summary = f"Nobody leads: the lock has not been renewed for {silent}."
        if record.lag is None:
            summary = f"Unless its holder's clock is slow, n{summary[1:]}"
        if candidate := contest.leader or next(iter(contest.candidates), None):
            pod = candidate.pod
            evidence.append(cite(f"candidate {pod.name} has not taken it", pod.source.name))
            remedy = fix(
                "Find out why no candidate can write the lock:",
                kubectl(pod.namespace, "describe", "pod", pod.name),
                kubectl(pod.namespace, "logs", pod.name, "--all-containers", "--tail=50"),
            )
        elif record.kind in CLIENT_GO and record.lag is None:
            remedy = fix(
                "If its controller is not running, start it; it takes an expired lock by itself. "
                "This shows the server's time of the last renewal:",
                kubectl(record.namespace, "get", record.kind, record.name, *WITH_TIMES),
            )
        elif record.kind in CLIENT_GO:
            advice = "Start its controller. If that was removed for good, release the lock."
            remedy = _release(advice, record)
        else:
            remedy = fix("Start its members, or read their logs if they are running.")
        yield Finding("expired-lock", election.lock, summary, evidence, remedy)


def skewed_clock(case: Case) -> Iterator[Finding]:
    running = (State.ACTIVE, State.UNKNOWN)
    for election in case.elections:
        if (record := election.record) and record.skewed and election.state in running:
            summary = "The holder's clock is wrong, so an elector that compares times misjudges it."
            evidence, cause = [cite(record.note, record.source.name)], RootCause.CLOCK_SKEW
            yield Finding(
                "skewed-clock", election.lock, summary, evidence, fix(advice_for(cause)), cause
            )


def split_election(case: Case) -> Iterator[Finding]:
    for election in case.elections:
        claims = {
            lock.kind: lock
            for lock in sorted(election.locks, key=lambda lock: lock.renewed or 0)
            if (lock.holder, lock.kind) in election.rivals
        }
        if len(claims) > 1:
            dual = next((kind for kind in LEGACY if kind in claims), LEGACY[0]) + "leases"
            yield Finding(
                "split-election",
                election.lock,
                f"Several replicas lead at once, through {' and '.join(sorted(claims))}.",
                [_describe(lock) for lock in claims.values()],
                fix(
                    "Replicas exclude each other only if their locks share an object. Stop those "
                    "on the old kind now. To change kinds while running, first roll out "
                    f"--leader-elect-resource-lock={dual} to every replica."
                ),
            )


def two_renewing(case: Case) -> Iterator[Finding]:
    for election in case.elections:
        if runs := election.renewing:
            yield Finding(
                "split-election",
                election.lock,
                f"By their logs, {len(runs)} replicas lead at once.",
                list(map(_renewals, runs)),
                fix(
                    "Stop all but one. Then check that they use the same cluster and lock kind, "
                    "and that each has an identity of its own."
                ),
            )


def legacy_lock(case: Case) -> Iterator[Finding]:
    for contest in case.contests:
        election, record = contest.election, contest.election.record
        if not record or record.kind != "leases":
            continue
        for old in election.leftovers:
            # During a migration, a standby on the dual lock still reads the old object.
            needed = any(old.kind in (each.flags.kind or "") for each in contest.candidates)
            if old.kind in LEGACY and old.holder is not None and not needed:
                yield Finding(
                    "legacy-lock",
                    election.lock,
                    f"The election has moved to its Lease, but its {old.kind} object still "
                    "has a leader record, which misleads whoever reads it.",
                    [_describe(old), _describe(record)],
                    _release("Once no replica uses the old kind, remove the record.", old),
                )


def dead_holder(case: Case) -> Iterator[Finding]:
    for election in case.elections:
        record = election.record
        if election.state is not State.EXPIRED or not record or record.kind not in HELD_FOR_LIFE:
            continue
        held = f"{record.kind}: held by pod {record.holder}, with no expiry"
        advice = "Make sure that its process has stopped, then free the lock"
        if pod := election.pod:
            fate = cite(f"pod {pod.name} is in phase {pod.phase}", pod.source.name)
            # By name alone, this could delete a namesake that has taken the lock since.
            same = f"--field-selector=metadata.name={pod.name},status.phase={pod.phase}"
            remedy = fix(f"{advice}:", kubectl(pod.namespace, "delete", "pod", same))
        else:
            fate = cite(f"pod {record.holder} is gone, or was replaced by a namesake", "pod list")
            remedy = _release(f"{advice}.", record) if record.kind == "spring" else COLLECTED
        yield Finding(
            "dead-holder",
            election.lock,
            f"Nobody leads: the lock is held for life by the dead pod {record.holder}.",
            [cite(held, record.source.name), fate],
            remedy,
        )


def _renewals(run: ElectionEvent) -> str:
    fact = f"{run.pod or run.holder} renewed it {run.count} times, until {when(run)}"
    return cite(fact, run.source.name)


def _describe(lock: Lock) -> str:
    facts = [f"held by {lock.holder}" if lock.holder else "released"]
    if lock.renewed:
        facts.append(f"renewed {format_time(lock.renewed // 1)}")
    if lock.holder and lock.duration:
        facts.append(f"good for {lock.duration:g}s")
    return cite(f"{lock.kind}: {', '.join(facts)}", lock.source.name)


def _release(advice: str, lock: Lock) -> str:
    """Follow `advice` with a command that clears the record, and only the one that was read.

    Whenever the command is run, the API server refuses it if a leader has written the lock since.
    """
    if not lock.resource_version:
        return fix(f"{advice} For the command, run tenure doctor on the cluster.")
    guard = lock.resource_version
    if lock.kind in LEGACY:
        words = ["annotate", lock.kind, lock.name, f"--resource-version={guard}"]
        words += [f"{LEADER}-", f"{MARK}-"]
    else:
        name, _, role = lock.name.partition(":")
        resource, part, key = "leases", "spec", "holderIdentity"
        if lock.kind == "spring":
            resource, part, key = "configmaps", "data", SPRING_PREFIX + role
        patch = json.dumps({"metadata": {"resourceVersion": guard}, part: {key: None}})
        words = ["patch", resource, name, "--type=merge", "-p", patch]
    advice += " This fails if the lock was written since it was read:"
    return fix(advice, kubectl(lock.namespace, *words))
