"""Rules on lost leases: many together, one pod's over and over, and each of the rest."""

from collections import Counter
from collections.abc import Iterator
from math import inf

from tenure.inspection.analysis.causes import Verdict
from tenure.inspection.analysis.circumstances import circumstances
from tenure.inspection.analysis.health import SLOW
from tenure.inspection.analysis.losses import UNBROKEN, WINDOW, Loss
from tenure.inspection.analysis.quotes import cite, quotes, when
from tenure.inspection.analysis.summary import State
from tenure.inspection.clues import Hint, RootCause
from tenure.inspection.doctor import access
from tenure.inspection.doctor.advice import advice_for, because
from tenure.inspection.doctor.case import NEXT_TRY, Case
from tenure.inspection.doctor.finding import Finding, fix
from tenure.inspection.evidence import WIDEST_ZONE, Exit, Pod, What
from tenure.inspection.times import format_span

TIMES = 3
# An incident restarts its pods a few times too.
MORE_THAN_AN_INCIDENT = 10
# A crash loop's pauses grow to five minutes, and other loops can be far slower.
STILL_RESTARTING = 24 * 3600
LAST_WORDS = 120


def _finding(rule: str, name: str, lead: str, verdict: Verdict, *facts: str) -> Finding:
    summary, evidence = lead + because(verdict.cause, verdict.member), [*facts, *quotes(verdict)]
    advice = fix(advice_for(verdict.cause))
    return Finding(
        rule, name, summary, evidence, advice, verdict.cause, member=verdict.member or None
    )


def _in_context(finding: Finding, case: Case, losses: list[Loss]) -> Finding:
    cause = finding.root_cause or RootCause.UNKNOWN
    finding.circumstances = circumstances(losses, cause, case.evidence.changes)
    finding.summary = f"{finding.summary} {finding.circumstances}".strip()
    return finding


def incident(case: Case) -> Iterator[Finding]:
    for each in case.incidents:
        (start, end), locks = each.span, each.locks
        lead = f"{len(locks)} locks were lost within {format_span(max(end - start, 1))}"
        lead += f", from {when(each.losses[0].event)}"
        finding = _finding("incident", f"{len(locks)} elections", lead, each.verdict)
        finding.objects = locks
        if each.verdict.cause is RootCause.UNKNOWN:
            finding.fix = fix(f"Look at what these programs share. {finding.fix}")
        yield _in_context(finding, case, each.losses)


def lost_leases(case: Case) -> Iterator[Finding]:
    """Report the losses that no incident accounts for, once for each election."""
    together = {loss for each in case.incidents for loss in each.losses}
    pods = {pod.name: pod for pod in case.places.pods.values()}
    refused = {finding.object for finding in access.locked_out(case)}
    for lock, losses in case.losses.items():
        if lock in refused:
            losses = [loss for loss in losses if loss.verdict.cause is not RootCause.FORBIDDEN]
        own = [loss for loss in losses if loss not in together and case.is_recent(loss.event)]
        own = [loss for loss in own if not own[-1].event.end - loss.event.end > WINDOW]
        if loop := _restart_loop(case, losses, pods, together):
            yield loop
        elif len(own) >= TIMES:
            ((cause, _),) = Counter(loss.verdict.cause for loss in reversed(own)).most_common(1)
            last = next(loss for loss in reversed(own) if loss.verdict.cause is cause)
            earlier = Verdict(cause, [loss.event for loss in own[-4:] if loss is not last])
            lead = f"Leadership was lost {len(own)} times within an hour"
            yield _finding("flapping", lock, lead, last.verdict, *quotes(earlier))
        elif own:
            last = own[-1]
            lead = f"{last.event.pod or 'The leader'} lost the lease"
            lead += f" at {when(last.event)}" if last.event.time else ""
            earlier = Verdict(RootCause.UNKNOWN, [loss.event for loss in own[:-1]])
            finding = _finding("lost-lease", lock, lead, last.verdict, *quotes(earlier))
            yield _in_context(finding, case, [last])


def _restart_loop(
    case: Case, losses: list[Loss], pods: dict[str, Pod], together: set[Loss]
) -> Finding | None:
    for name, loss in reversed({loss.event.pod: loss for loss in losses}.items()):
        pod, least = pods.get(name or ""), MORE_THAN_AN_INCIDENT if loss in together else TIMES
        for each in pod.exits if pod and case.is_recent(loss.event, STILL_RESTARTING) else ():
            if pod and each.restarts >= least and _last_words(case, loss, each):
                lead = f"The pod {pod.name} has restarted {each.restarts} times, and its last words"
                lead += " were of a lost lease"
                fact = cite(f"{pod.name} has restarted {each.restarts} times", pod.source.name)
                return _finding("restart-loop", loss.election.lock, lead, loss.verdict, fact)
    return None


def out_of_memory(case: Case) -> Iterator[Finding]:
    """A process that is killed logs nothing, so only its pod's status shows the lost terms."""
    pods = {(pod.namespace, pod.name): pod for pod in case.places.pods.values()}
    for contest in case.contests:
        election, record = contest.election, contest.election.record
        led = {e.pod for e in election.events if e.what is What.ACQUIRED} - {election.pod_name}
        keys = [(c.pod.namespace, c.pod.name) for c in (contest.leader, *contest.candidates) if c]
        keys += [key for key in pods if key[1] in led]
        for pod in filter(None, (pods.pop(key, None) for key in keys)):
            since, until = case.window or (pod.source.time - STILL_RESTARTING, inf)
            # A kill that the pod's term outlasted was of some other container.
            held = record if pod.name == election.pod_name else None
            term = (held.acquired or inf, (held.renewed or 0) - SLOW) if held else (inf, 0)
            for each in pod.exits:
                ended = each.finished or until
                counts = since <= ended <= until and not term[0] < ended < term[1]
                if each.reason == "OOMKilled" and each.restarts >= TIMES and counts:
                    fact = f"{each.container} was OOMKilled, and restarted {each.restarts} times"
                    yield Finding(
                        "oom-killed",
                        election.lock,
                        f"The pod {pod.name} keeps running out of memory, which ends its terms.",
                        [cite(fact, pod.source.name)],
                        fix("Raise the container's memory limit, or have it cache fewer objects."),
                    )


def _last_words(case: Case, loss: Loss, ending: Exit) -> bool:
    source = loss.event.source
    if ending.finished and source.ended_at == ending.finished:
        return True
    end = ending.finished or (not ending.container and case.finder.around.log_end(source))
    return bool(end) and abs((end or 0) - loss.event.end) <= LAST_WORDS


def cannot_elect(case: Case) -> Iterator[Finding]:
    """Report a run of errors that lasts to the end of the evidence, with no leader in sight."""
    refused = {finding.object for finding in access.locked_out(case)}
    leading = (What.ACQUIRED, What.RENEWED, What.SEEN_LEADING)
    for election in case.troubled:
        lost = any(case.is_recent(loss.event) for loss in case.losses[election.lock])
        if election.state in (State.ACTIVE, State.SPLIT) or lost or election.lock in refused:
            continue
        led = [event for event in election.events if event.what in leading]
        for run in sorted(case.finder.still_failing(election), key=lambda run: -run.event.end):
            # A conflict shows that somebody writes the lock.
            count = sum(e.count for e in run.trouble.errors if e.symptom is not Hint.CONFLICT)
            start = run.trouble.errors[0].start
            # A log that goes on for several tries without an error shows a recovery.
            pause = max(UNBROKEN, TIMES * (run.event.end - start) / max(count - 1, 1))
            recovered = (case.finder.around.log_end(run.event.source) or 0) - run.event.end > pause
            # Unless it is the leader that fails, an earlier leader may well be leading still.
            others = [e for e in led if e.end > start or not run.trouble.success]
            quiet = (
                election.state is State.UNKNOWN
                and others
                and others[-1].what is not What.SEEN_LEADING
            )
            error = 0 if run.event.zone_known else WIDEST_ZONE
            recovered |= any(
                k.holder and (k.renewed or 0) > run.event.end + error for k in election.locks
            )
            # RBAC gives the same answer every time. `locked_out` reports it for a named lock.
            denied = run.verdict.cause is RootCause.FORBIDDEN and election not in case.elections
            lasting = count >= TIMES or denied
            if lasting and case.is_current(run.event, NEXT_TRY) and not (quiet or recovered):
                who, times = run.event.pod or "a replica", f" {count} times" * (count > 1)
                lead = f"Nobody is seen to lead, and {who} has failed{times} to use the lock"
                yield _finding("cannot-elect", election.lock, lead, run.verdict)
                break
