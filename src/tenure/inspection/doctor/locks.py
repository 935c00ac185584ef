"""Rules on who holds a lock: nobody, a dead pod, or several replicas at once."""

from collections.abc import Iterator

from tenure.election.lock.annotation import LEADER
from tenure.election.lock.locks import MARK
from tenure.inspection.analysis.quotes import cite, when
from tenure.inspection.analysis.summary import CLIENT_GO, HELD_FOR_LIFE, State
from tenure.inspection.doctor.case import Case
from tenure.inspection.doctor.finding import Finding, fix, kubectl
from tenure.inspection.evidence import ElectionEvent, Lock
from tenure.inspection.times import format_span, format_time

LEGACY = ("configmaps", "endpoints")


def expired_lock(case: Case) -> Iterator[Finding]:
    for contest in case.contests:
        election, record = contest.election, contest.election.record
        if election.state is not State.EXPIRED or not record or not record.renew_time:
            continue
        if election.whole:
            continue
        silent = format_span(record.source.time - record.renew_time)
        evidence = [_describe(record)]
        if record.note:
            evidence.append(cite(record.note, record.source.name))
        if candidate := contest.leader or next(iter(contest.candidates), None):
            pod = candidate.pod
            evidence.append(cite(f"candidate {pod.name} has not taken it", pod.source.name))
            remedy = fix(
                "Find out why no candidate can write the lock:",
                kubectl(pod.namespace, "describe", "pod", pod.name),
                kubectl(pod.namespace, "logs", pod.name, "--all-containers", "--tail=50"),
            )
        elif record.kind in CLIENT_GO:
            advice = "Start its controller. If that was removed for good, remove the lock too:"
            remedy = fix(advice, _removal(record))
        else:
            remedy = fix("Start its members, or read their logs if they are running.")
        summary = f"Nobody leads: the lock has not been renewed for {silent}."
        yield Finding("expired-lock", election.lock, summary, evidence, remedy)


def split_election(case: Case) -> Iterator[Finding]:
    for election in case.elections:
        claims = {
            lock.kind: lock
            for lock in sorted(election.locks, key=lambda lock: lock.renew_time or 0)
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
                    fix("Once no replica uses the old kind, remove the record:", _removal(old)),
                )


def dead_holder(case: Case) -> Iterator[Finding]:
    for election in case.elections:
        record = election.record
        if election.state is not State.EXPIRED or not record or record.kind not in HELD_FOR_LIFE:
            continue
        held = f"{record.kind}: held by pod {record.holder}, with no expiry"
        if pod := election.pod:
            fate = cite(f"pod {pod.name} is in phase {pod.phase}", pod.source.name)
            command = kubectl(pod.namespace, "delete", "pod", pod.name)
        else:
            fate = cite(f"pod {record.holder} is gone, or was replaced by a namesake", "pod list")
            command = _removal(record)
        yield Finding(
            "dead-holder",
            election.lock,
            f"Nobody leads: the lock is held for life by the dead pod {record.holder}.",
            [cite(held, record.source.name), fate],
            fix("Make sure that its process has stopped, then free the lock:", command),
        )


def _renewals(run: ElectionEvent) -> str:
    fact = f"{run.pod or run.holder} renewed it {run.count} times, until {when(run)}"
    return cite(fact, run.source.name)


def _describe(lock: Lock) -> str:
    facts = [f"held by {lock.holder}" if lock.holder else "released"]
    if lock.renew_time:
        facts.append(f"renewed {format_time(lock.renew_time // 1)}")
    if lock.holder and lock.duration:
        facts.append(f"good for {lock.duration:g}s")
    return cite(f"{lock.kind}: {', '.join(facts)}", lock.source.name)


def _removal(lock: Lock) -> str:
    """Build the command that frees a lock.

    A ConfigMap or an Endpoints may have other uses, so only its record is removed.
    """
    if lock.kind in LEGACY:
        return kubectl(lock.namespace, "annotate", lock.kind, lock.name, f"{LEADER}-", f"{MARK}-")
    if lock.kind == "spring":
        name, _, role = lock.name.partition(":")
        patch = f'--patch={{"data":{{"leader.id.{role}":null}}}}'
        return kubectl(lock.namespace, "patch", "configmap", name, "--type=merge", patch)
    resource = "lease" if lock.kind == "leases" else "configmap"
    return kubectl(lock.namespace, "delete", resource, lock.name)
