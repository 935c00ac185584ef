"""The rule for candidates that RBAC keeps from their lock, judged by logs and access reviews."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from tenure.inspection.analysis.causes import LASTING
from tenure.inspection.analysis.quotes import cite, when
from tenure.inspection.analysis.summary import CLIENT_GO
from tenure.inspection.clues import RootCause
from tenure.inspection.doctor.candidates import Contest
from tenure.inspection.doctor.case import Case, recent
from tenure.inspection.doctor.finding import Finding, fix, kubectl
from tenure.inspection.doctor.reviews import is_renewing, needs
from tenure.inspection.evidence import FORBIDDEN, REFUSED, ElectionEvent, What

# A refused candidate logs every try, and a crash loop restarts within this many seconds.
STILL_FAILING = 600
# A few 403s, this many seconds after a refused connection, are those of a restarting API server.
RESTART = 90
ACCOUNT = "system:serviceaccount:"
USER = re.compile(r'User \\*"([^"\\]+)\\*" cannot')
RESOURCE = re.compile(rf'cannot \w+ (?:resource \\*")?({"|".join(CLIENT_GO)})')


@dataclass(frozen=True)
class Refusal:
    """One piece of evidence that RBAC denies a user the lock's resource."""

    user: str | None
    resource: str
    evidence: str


def locked_out(case: Case) -> Iterator[Finding]:
    for contest in case.contests:
        by_user: dict[str | None, list[Refusal]] = defaultdict(list)
        for refusal in (*_reviewed(case, contest), *_logged(case, contest)):
            by_user[refusal.user].append(refusal)
        for user, refusals in by_user.items():
            resources = sorted({refusal.resource for refusal in refusals})
            yield Finding(
                "locked-out",
                contest.election.lock,
                f"RBAC keeps {user or 'a candidate'} from the lock, so it cannot lead.",
                list(dict.fromkeys(refusal.evidence for refusal in refusals)),
                _grant(contest, user, resources),
                RootCause.FORBIDDEN,
            )


def _reviewed(case: Case, contest: Contest) -> Iterator[Refusal]:
    denied: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for candidate, access in needs(case, contest):
        if case.evidence.allowed.get(access) is False:
            denied[candidate.pod.name, access.user, access.resource].append(access.verb)
    for (pod, user, resource), verbs in denied.items():
        fact = f"pod {pod} may not {' or '.join(verbs)} {resource}"
        yield Refusal(user, resource, cite(fact, "cluster access review"))


def _logged(case: Case, contest: Contest) -> Iterator[Refusal]:
    """Only a log's last report counts, since a success after the error shows a cure."""
    last = {
        each.pod or each.source.name: each
        for each in recent(contest.election, STILL_FAILING)
        # A stop that only takes its cause from the errors before it adds nothing to them.
        if (each.cause == FORBIDDEN and (each.what is What.ERROR or each.symptom))
        or each.what in (What.ACQUIRED, What.RENEWED, What.SEEN_LEADING)
    }
    for error in last.values():
        if error.cause != FORBIDDEN or not _is_lasting_denial(case, contest, error):
            continue
        own = next((each.user for each in contest.candidates if each.pod.name == error.pod), None)
        user = found[1] if (found := USER.search(error.detail)) else own
        resource = found[1] if (found := RESOURCE.search(error.detail)) else error.kind or "leases"
        if not _cured(case, contest, error, user, resource):
            who = f" {error.pod}" if error.pod else ""
            times = f" ({error.count} times)" if error.count > 1 else ""
            fact = f"{when(error)}{who}{times}: {error.detail or 'forbidden'}"
            yield Refusal(user, resource, cite(fact, error.source.name))


def _is_lasting_denial(case: Case, contest: Contest, error: ElectionEvent) -> bool:
    """A Terminating namespace, a webhook and an API server that is starting answer 403 too."""
    if error.symptom not in (None, RootCause.FORBIDDEN) or "being terminated" in error.detail:
        return False
    restarted = error.count < LASTING and any(
        each.cause == REFUSED and each.pod == error.pod and 0 <= error.start - each.end <= RESTART
        for each in contest.election.events
    )
    return not restarted and case.is_current(error, inf)


def _cured(
    case: Case, contest: Contest, error: ElectionEvent, user: str | None, resource: str
) -> bool:
    record = contest.election.record
    if record and (record.renew_time or 0) > error.end and is_renewing(contest, user, resource):
        return True
    answers = [
        case.evidence.allowed.get(access)
        for _, access in needs(case, contest)
        if (access.user, access.resource) == (user, resource)
    ]
    return bool(answers) and all(answers)


def _grant(contest: Contest, user: str | None, resources: list[str]) -> str:
    election = contest.election
    if not user or not election.namespace:
        return fix(f"Let its ServiceAccount get, create and update {' and '.join(resources)}.")
    account = user.removeprefix(ACCOUNT)
    subject = f"--user={user}" if account == user else f"--serviceaccount={account}"
    role = re.sub(r"[^a-z0-9.]+", "-", "-".join([election.name, user.split(":")[-1], *resources]))
    watches = any(each.flags.program == "tenure" for each in contest.candidates)
    rule = ["--verb=get,create,update" + ",watch" * watches, f"--resource={','.join(resources)}"]
    return fix(
        "Grant it the rights:",
        kubectl(election.namespace, "create", "role", role, *rule),
        kubectl(election.namespace, "create", "rolebinding", role, f"--role={role}", subject),
    )
