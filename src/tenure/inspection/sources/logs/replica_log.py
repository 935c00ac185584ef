"""One replica's lines about one lock: folding runs, and finding why a term ended."""

from tenure.inspection.evidence import CLEAN_STOP, FORBIDDEN, REFUSED, TIMEOUT, ElectionEvent, What
from tenure.inspection.sources.logs.quoting import detail_of, quote_of
from tenure.inspection.sources.logs.wordings import ParsedLine
from tenure.inspection.sources.logs.years import YEAR

# A longer silence ends a run. The slowest usual retry is single-node OpenShift's 60 s.
RUN_BREAK = 150
# Errors explain a stop only if they went on until this many seconds before the stop.
JUST_BEFORE = 70
OPEN_RUNS = 32
OWN = (What.ACQUIRED, What.RENEWED, What.STOPPED)

Key = tuple[What, str | None, str | None, str | None, bool, str | None]


class ReplicaLog:
    """One replica's lines about one lock.

    It folds repeated lines into runs, and takes a stop's cause from the errors before the stop.
    """

    def __init__(self) -> None:
        self.identity: str | None = None
        self._runs: dict[Key, ElectionEvent] = {}
        self._errors: dict[str, ElectionEvent] = {}
        self._stops: list[ElectionEvent] = []
        self._standing_by = False
        self._seen: str | None = None

    def add(self, new: ElectionEvent, parsed: ParsedLine) -> bool:
        """Return True if `new` must be kept, and False if it was folded or means nothing."""
        self.identity = parsed.identity or self.identity
        if new.what in OWN:
            new.holder = new.holder or self.identity
        match new.what:
            case What.ACQUIRED:
                new.quote = quote_of(parsed.rest, parsed.words)
                self._runs.clear()
                self._errors.clear()
                self._stops, self._standing_by = [], False
                return True
            case What.STOPPED:
                return self._stop(new, parsed)
            case What.RENEWED:
                self._errors.clear()
                self._stops, self._standing_by = [], False
            case What.CAMPAIGNING:
                self._standing_by = True
            case What.SEEN_LEADING if new.holder != self._seen:
                self._runs = {k: run for k, run in self._runs.items() if run.what is not new.what}
                self._seen = new.holder
        run = self._fold(new)
        if run is new:
            new.detail, new.quote = detail_of(parsed.error), quote_of(parsed.rest, parsed.words)
        if run.cause:
            self._errors[run.cause] = run
        return run is new

    def _fold(self, new: ElectionEvent) -> ElectionEvent:
        key = (new.what, new.cause, new.holder, new.kind, new.afresh, new.symptom)
        run = self._runs.get(key)
        if run and run.year_known == new.year_known and 0 <= _since(run, new) <= RUN_BREAK:
            run.count, run.until = run.count + 1, new.time
            return run
        if len(self._runs) >= OPEN_RUNS:
            self._runs.clear()
        self._runs[key] = new
        return new

    def _stop(self, new: ElectionEvent, parsed: ParsedLine) -> bool:
        """Several lines report one stop, in any order, so give them all the same cause."""
        if parsed.echo and self._standing_by and not parsed.holder and not self._stops:
            # controller-runtime says "leader election lost" when a standby shuts down too.
            return False
        self._runs.clear()
        new.quote = quote_of(parsed.rest, parsed.words)
        self._stops = [s for s in self._stops[-OPEN_RUNS:] if abs(_since(s, new)) <= JUST_BEFORE]
        if parsed.echo and self._stops:
            new.cause, new.detail = self._stops[-1].cause, self._stops[-1].detail
        else:
            new.detail = detail_of(parsed.error)
            self._explain(new)
            for stop in self._stops:
                stop.cause, stop.detail = new.cause, new.detail
        self._stops.append(new)
        return True

    def _explain(self, stop: ElectionEvent) -> None:
        """client-go calls nearly every loss a timeout, so take the cause from earlier errors."""
        if stop.cause not in (None, TIMEOUT):
            return
        for causes in [(REFUSED, FORBIDDEN), () if stop.cause else (TIMEOUT, CLEAN_STOP)]:
            errors = [error for cause, error in self._errors.items() if cause in causes]
            # The modulo keeps the age right when times without a year span New Year.
            ages = [((_since(error, stop) + 1) % YEAR, error) for error in errors]
            if recent := [pair for pair in ages if pair[0] <= JUST_BEFORE]:
                error = min(recent, key=lambda pair: pair[0])[1]
                stop.cause, stop.detail = error.cause, error.detail
                return


def _since(earlier: ElectionEvent, later: ElectionEvent) -> float:
    return (later.time or 0) - (earlier.until or earlier.time or 0)
