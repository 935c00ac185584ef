"""Rules on what the replicas say in their logs."""

from collections.abc import Iterator

from tenure.inspection.doctor.case import Case, when
from tenure.inspection.doctor.finding import Finding, cite, fix


def two_renewing(case: Case) -> Iterator[Finding]:
    for election in (contest.election for contest in case.contests):
        if runs := election.renewing:
            yield Finding(
                "split-election",
                election.lock,
                f"By their logs, {len(runs)} replicas lead at once.",
                [
                    cite(
                        f"{run.pod or run.holder} renewed it {run.count} times, until {when(run)}",
                        run.source.name,
                    )
                    for run in runs
                ],
                fix(
                    "Stop all but one. Then check that they use the same cluster and lock kind, "
                    "and that each has an identity of its own."
                ),
            )
