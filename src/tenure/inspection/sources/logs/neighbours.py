"""The lines of one log that may explain a lost lease, although they are not about a lock."""

import re
from collections import deque

from tenure.inspection.clues import Hint, Symptom
from tenure.inspection.evidence import Clue, Source
from tenure.inspection.sources.logs.envelopes import Line
from tenure.inspection.sources.logs.quoting import quote_of
from tenure.inspection.sources.logs.symptoms import Sign

# Each log keeps this many of its last clues of each kind.
KEPT = 2000
# Like lines within this many seconds count as one clue, which quotes the worst of them.
FOLDED = 5
# The quote starts inside a line, so the rest of a JSON line is rewritten as key=value.
JSON_KEY = re.compile(r'"?, ?"([\w-]+)": ?"?')


class Neighbours:
    """Collects the clues of one log."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._kept: dict[Symptom, deque[Clue]] = {}

    def add(self, sign: Sign, text: str, line: Line, pod: str | None) -> None:
        if line.time is None:
            return
        clues = self._kept.setdefault(sign.symptom, deque(maxlen=KEPT))
        clue = clues[-1] if clues else None
        origin = pod, line.host, line.host and line.container, sign.server
        like = clue and (clue.pod, clue.host, clue.unit, clue.server) == origin
        if clue and like and 0 <= line.time - clue.start <= FOLDED:
            clue.count, clue.until = clue.count + 1, line.time
            if abs(sign.seconds) <= abs(clue.seconds):
                return
        else:
            clues.append(clue := self._clue(sign.symptom, line, pod))
        words = text[sign.at :].rstrip()
        if words.endswith("}"):
            words = JSON_KEY.sub(r" \1=", words).rstrip('"}')
        clue.quote, clue.seconds, clue.server = quote_of(words), sign.seconds, sign.server
        clue.about_a_lock = "/leases/" in text

    def close(self, last: Line | None, pod: str | None) -> list[Clue]:
        end = [self._clue(Hint.LOG_END, last, pod)] if last else []
        return [*(clue for clues in self._kept.values() for clue in clues), *end]

    def _clue(self, symptom: Symptom, line: Line, pod: str | None) -> Clue:
        clue = Clue(self._source, symptom, line.time, pod=pod, host=line.host)
        clue.year_known, clue.zone_known = line.year_known, line.zone_known
        clue.unit = line.host and line.container
        return clue
