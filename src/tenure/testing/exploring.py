"""`explore`: a story, run again with each fault that a failover can bring."""

import os
import shlex
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from tenure.errors import TenureError
from tenure.testing.faults import Fault, Kind
from tenure.testing.outcomes import Difference, Expectation
from tenure.testing.progress import show
from tenure.testing.runs import Run, Story, Telling
from tenure.testing.session import Cluster, Session, Source
from tenure.testing.setting import Crds, Flags, Setting

CLEAN_RUNS = 3
MOST_CASES_SHOWN, MOST_DIFFERENCES_SHOWN = 5, 6
VARIABLE = "TENURE_CASE"


@dataclass(frozen=True)
class Case:
    """One fault at one point, with the sentence that describes it."""

    kind: Kind
    point: str
    description: str

    @property
    def name(self) -> str:
        return Fault(self.kind, self.point).case


@dataclass
class Exploration:
    """The names of the cases that `explore` ran, by what came of each."""

    passed: list[str] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)
    # The story did not come to the fault's point again, so the case shows nothing.
    not_reached: list[str] = field(default_factory=list)


def explore(
    manager: Source,
    sandbox: Cluster,
    story: Story,
    *,
    accept: Iterable[str] = (),
    only: str | None = None,
    restricted: bool = False,
    flags: Flags = (),
    crds: Crds = (),
) -> Exploration:
    """Run `story(trial)` cleanly, then once with each fault, and raise if any run ends otherwise.

    `accept` has shell patterns for the names of cases, or the places of differences, that are
    known. `only`, or else the variable TENURE_CASE, is such a pattern for the cases to run. The
    other arguments are those of `Trial`.

    ```python
    def story(trial):
        trial.apply(database)
        trial.settle()
        trial.delete(database)


    explore(manager, tenure_sandbox, story)
    ```
    """
    __tracebackhide__ = True
    accepted = [accept] if isinstance(accept, str) else list(accept)
    setting = Setting.of(restricted, flags, crds)
    started, explorer = time.monotonic(), _Explorer(manager, sandbox, story, setting, accepted)
    wanted = only or os.environ.get(VARIABLE) or "*"
    cases = [case for case in explorer.cases() if _matches(case.name, [wanted])]
    if not cases:
        raise TenureError(f"the story has no case {wanted}; leave out only= and {VARIABLE}")
    result, failures, cause = Exploration(), [], None
    for number, case in enumerate(cases, 1):
        show(f"explore: {number}/{len(cases)} {case.name}", passing=True)
        fault = Fault(case.kind, case.point)
        try:
            differences = explorer.differences(fault)
        except Exception as error:
            differences, cause = [Difference("the run", f"failed: {error!r}")], cause or error
        if not differences:
            (result.passed if fault.struck else result.not_reached).append(case.name)
        elif _matches(case.name, accepted) or not (left := explorer.unaccepted(differences)):
            result.accepted.append(case.name)
        else:
            failures.append(_report(case, left))
    counts = f"{len(result.accepted)} accepted, {len(result.not_reached)} not reached"
    summary = f"{len(failures)} of {len(cases)} cases ended unlike the clean run ({counts})"
    show(f"explore: {summary}, in {time.monotonic() - started:.0f}s", passing=False)
    if failures:
        more = [f"... and {len(failures) - MOST_CASES_SHOWN} more"] * (
            len(failures) > MOST_CASES_SHOWN
        )
        raise AssertionError("\n\n".join([summary, *failures[:MOST_CASES_SHOWN], *more])) from cause
    return result


class _Explorer:
    """The clean runs of one story, and the comparison of other runs with them."""

    def __init__(
        self, source: Source, sandbox: Cluster, story: Story, setting: Setting, accepted: list[str]
    ) -> None:
        self._source, self._sandbox, self._story = source, sandbox, story
        self._setting, self._accepted = setting, accepted
        # The clean runs of the story as it is, and of the story followed by namesakes.
        self._clean: dict[bool, list[Run]] = {}

    def _run(self, fault: Fault | None, namesakes: bool) -> Run:
        __tracebackhide__ = True
        session = Session(self._source, self._sandbox, self._setting, fault)
        return Telling(session).tell(self._story, namesakes=namesakes)

    def _clean_runs(self, namesakes: bool) -> list[Run]:
        __tracebackhide__ = True
        if namesakes not in self._clean:
            self._clean[namesakes] = [self._run(None, namesakes) for _ in range(CLEAN_RUNS)]
        return self._clean[namesakes]

    def cases(self) -> Iterator[Case]:
        __tracebackhide__ = True
        show("explore: clean runs", passing=True)
        first, *others = self._clean_runs(False)
        # Several workers can write in any order, and the cases should not depend on that.
        writes = sorted((first.writes | others[0].writes).items(), key=lambda p: (p[1][1], p[0]))
        for point, (write, _) in writes:
            yield Case(Kind.CRASH, point, f"A crash after: {write}")
            yield Case(Kind.LOST, point, f"This landed, but its answer was lost: {write}")
            if write.may_conflict:
                yield Case(Kind.CONFLICT, point, f"A conflict refused: {write}")
            # A call to a fake has its arguments for a body.
            if not isinstance(write.body, tuple):
                what = "This failed for its sender, and arrived after the story's end"
                yield Case(Kind.LATE, point, f"{what}: {write}")
        # Each rest ends the steps before it, and these are the rests that follow a deletion.
        after = {min(n for n in first.rests if n >= step) for step in first.deletions}
        if first.steps in after:
            what = "What the story deleted was made again at once"
            yield Case(Kind.NAMESAKE, f"after-step:{first.steps}", what)
        for step in first.rests:
            if 0 < step < first.steps:
                what = f"The changes up to step {step} of the story were merged with the next"
                yield Case(Kind.MERGED, f"after-step:{step}", what)
        yield Case(Kind.REST, "", "A new leader reconciled everything once more")

    def differences(self, fault: Fault) -> list[Difference]:
        __tracebackhide__ = True
        namesakes = fault.kind is Kind.NAMESAKE
        clean, run = self._clean_runs(namesakes), self._run(fault, namesakes)
        merged = fault.point.startswith("after-step")
        unseen = merged and fault.kind is Kind.MERGED and bool(run.deletions)
        transients = fault.kind in (Kind.LATE, Kind.NAMESAKE)

        def compare() -> list[Difference]:
            expectation = Expectation([each.outcome for each in clean])
            return expectation.differences(
                run.outcome, transients=transients, fewer=merged, unseen=unseen
            )

        if self.unaccepted(compare()) and not _matches(fault.case, self._accepted):
            # A value such as the time in seconds may not have differed among the runs so far.
            clean.append(self._run(None, namesakes))
        return compare() + run.restless if fault.struck else []

    def unaccepted(self, differences: list[Difference]) -> list[Difference]:
        return [each for each in differences if not _matches(each.place, self._accepted)]


def _matches(text: str, patterns: list[str]) -> bool:
    """Places have brackets of their own, so only `*` and `?` are special."""
    return any(fnmatchcase(text, pattern.replace("[", "[[]")) for pattern in patterns)


def _report(case: Case, differences: list[Difference]) -> str:
    lines = [f"  {each}" for each in differences[:MOST_DIFFERENCES_SHOWN]]
    if len(differences) > MOST_DIFFERENCES_SHOWN:
        lines.append(f"  ... and {len(differences) - MOST_DIFFERENCES_SHOWN} more differences")
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    command = f"pytest {shlex.quote(test)}" if test else shlex.join(["python", *sys.argv])
    return "\n".join(
        [case.description, *lines, f"  Alone: {VARIABLE}={shlex.quote(case.name)} {command}"]
    )
