"""Rules on how the candidates are configured and placed."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from tenure.election.core.timings import PRESETS
from tenure.election.lock.formats import KINDS
from tenure.inspection.analysis.quotes import cite
from tenure.inspection.analysis.summary import State
from tenure.inspection.doctor.candidates import Candidate, Contest
from tenure.inspection.doctor.case import Case
from tenure.inspection.doctor.finding import Finding, fix
from tenure.inspection.doctor.flags import DURATIONS, by_flag

# client-go's jitter on the retry period.
JITTER = 1.2
LONG_LEASE = 60


def flags_disagree(case: Case) -> Iterator[Finding]:
    for contest in _distinct(case):
        flags, defaults = [each.flags for each in contest.candidates], _defaults(contest)
        durations = [each.durations(defaults) for each in flags]
        differing = [
            f"the {key.replace('-', ' ')}"
            for key in DURATIONS
            if len({each[key] for each in durations if key in each}) > 1
        ]
        apart = [
            f"the lock's {key}"
            for key in ("namespace", "name")
            if len({each.get(key) for each in flags} - {None}) > 1
        ]
        objects = {frozenset(KINDS[each.kind]) for each in flags if each.kind in KINDS}
        if any(one.isdisjoint(other) for one, other in combinations(objects, 2)):
            apart.append("the lock's kind")
        if differing or apart:
            risk = "Each side can elect its own leader." if apart else "One can take a live lock."
            advice = "Give every replica the same flags, or finish the rollout that changes them."
            if "the lock's kind" in apart:
                advice += " Change kinds by way of configmapsleases or endpointsleases."
            summary = f"The replicas disagree on {' and '.join(apart + differing)}. {risk}"
            evidence = _quote(contest.candidates)
            yield Finding("flags-disagree", contest.election.lock, summary, evidence, fix(advice))


def unsafe_flags(case: Case) -> Iterator[Finding]:
    for contest in _distinct(case):
        defaults = _defaults(contest)
        faults: dict[tuple[str, str], list[Candidate]] = {}
        for candidate in contest.candidates:
            if fault := _fault(candidate, defaults, alone=len(contest.candidates) == 1):
                faults.setdefault(fault, []).append(candidate)
        for (summary, advice), guilty in faults.items():
            lock = contest.election.lock
            yield Finding("unsafe-flags", lock, summary, _quote(guilty), fix(advice))


def one_node(case: Case) -> Iterator[Finding]:
    evidence = case.evidence
    nodes = {node.name for node in evidence.nodes} | {pod.node for pod in evidence.pods if pod.node}
    for contest in _distinct(case):
        pods = [each.pod for each in contest.candidates]
        # A single replica has two pods in mid-rollout, but never two pods of one template.
        templates = Counter(each.template for each in contest.candidates)
        used = {pod.node for pod in pods}
        if len(used) != 1 or not all(used) or max(templates.values()) == 1:
            continue
        barred = {
            node.name
            for node in evidence.nodes
            if not any(all(map(pod.tolerates, node.taints)) for pod in pods)
        }
        if nodes - barred - used:
            yield Finding(
                "one-node",
                contest.election.lock,
                f"All {len(pods)} replicas run on {pods[0].node}, so they would fail together.",
                [cite(f"{pod.name} is on {pod.node}", pod.source.name) for pod in pods],
                fix(
                    "Give the pod template a podAntiAffinity or a topologySpreadConstraints "
                    "entry with topologyKey kubernetes.io/hostname."
                ),
            )


def no_deputies(case: Case) -> Iterator[Finding]:
    for contest in case.contests:
        election, record = contest.election, contest.election.record
        if not record or record.deputies is None or (record.duration or 0) < LONG_LEASE:
            continue
        alone = len(contest.candidates) == 1 or election.whole
        if election.state is State.ACTIVE and not election.deputies and not alone:
            yield Finding(
                "no-deputies",
                election.lock,
                f"If the leader's node vanishes, its work stops for {record.duration:g}s.",
                [cite(f"held by {record.holder}, with no deputies", record.source.name)],
                fix(
                    "Run two or three replicas with --peer-listen, as manifests --peers does. If "
                    "they have that flag, let UDP pass between them on its port."
                ),
            )


def _distinct(case: Case) -> Iterator[Contest]:
    """Yield one contest for each set of candidates.

    A controller can hold dozens of locks, and its faults are reported under the first lock only.
    """
    seen = set()
    for contest in case.contests:
        if contest.candidates and id(contest.candidates) not in seen:
            seen.add(id(contest.candidates))
            yield contest


def _defaults(contest: Contest) -> dict[str, float]:
    """Return the durations that apply where a flag is left out.

    They are Kubernetes' defaults, unless a leader without the flag wrote another lease duration.
    """
    leader, record = contest.leader, contest.election.record
    if not (leader and record and record.duration) or "lease-duration" in leader.flags.values:
        return by_flag(PRESETS["kubernetes"])
    preset = next((each for each in PRESETS.values() if each.lease == record.duration), None)
    return by_flag(preset) if preset else {"lease-duration": record.duration}


def _fault(
    candidate: Candidate, defaults: dict[str, float], *, alone: bool
) -> tuple[str, str] | None:
    if candidate.flags.elects is False:
        summary = "The election is turned off, so a replica works beside the others."
        return None if alone else (summary, "Set --leader-elect=true, or run a single replica.")
    lease, renew, retry = map(candidate.flags.durations(defaults).get, DURATIONS)
    if lease is not None and renew is not None and lease <= renew:
        return (
            f"The lease duration ({lease:g}s) is not above the renew deadline ({renew:g}s), "
            "so a standby could take over while the leader still works.",
            "Raise the lease duration or lower the renew deadline; 15s and 10s are usual.",
        )
    if renew is not None and retry is not None and not 0 < JITTER * retry < renew:
        return (
            f"The retry period ({retry:g}s) does not fit the renew deadline ({renew:g}s).",
            f"Keep the retry period above zero, and the renew deadline above {JITTER} times it; "
            "2s and 10s are usual.",
        )
    return None


def _quote(candidates: list[Candidate]) -> list[str]:
    return [
        cite(f"{c.pod.name}: {' '.join(c.flags.written) or 'no election flags'}", c.pod.source.name)
        for c in candidates
    ]
