"""Reading a log that was downloaded as one JSON array, an entry at a time and in any order."""

import json
import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from tenure.inspection.sources.logs.envelopes import unwrap
from tenure.inspection.sources.logs.reader import EVERY_NEEDLE

KEPT = 50_000
LONGEST_ENTRY = 1 << 20
WANTED = re.compile("|".join(map(re.escape, EVERY_NEEDLE)))
BETWEEN = re.compile(r"[\s,>]*")


@dataclass
class Export:
    """The entries that may matter, each as one line of JSON."""

    entries: deque[str] = field(default_factory=lambda: deque(maxlen=KEPT))
    # The first and the last entry, one of which shows when the log ends.
    ends: list[str] = field(default_factory=list)
    wanted: int = 0
    closed: bool = False

    def read(self, pieces: Iterable[str]) -> Iterable[str]:
        """Take the array's entries, and yield whatever follows them."""
        decode, text, opened = json.JSONDecoder(strict=False).raw_decode, "", False
        for piece in pieces:
            text += piece
            if not opened and "[" in text:
                text, opened = text.partition("[")[2], True
            at = 0
            while opened and not self.closed and (gap := BETWEEN.match(text, at)):
                self.closed = text.startswith("]", at := gap.end())
                try:
                    entry, end = decode(text, at)
                except (ValueError, RecursionError):
                    break
                self._take(entry, bool(WANTED.search(text, at, end)))
                at = end
            text = text[at:]
            if self.closed or len(text) > LONGEST_ENTRY:
                yield text
                text, opened = "", True
        yield text

    def _take(self, entry: object, wanted: bool) -> None:
        line = json.dumps(entry)
        self.wanted += wanted
        if wanted:
            self.entries.append(line)
        else:
            self.ends[1:] = [line]

    def lines(self) -> str:
        ordered = sorted([*self.ends, *self.entries], key=lambda line: unwrap(line).time or 0)
        return "\n".join(["", *ordered, ""])
