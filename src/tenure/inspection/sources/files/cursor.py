"""Moving through a text of any length while holding only a chunk of it."""

import re
from collections.abc import Iterator
from typing import TextIO

CHUNK = 1 << 20
# No pattern needs to see further than this to decide.
LOOKAHEAD = 8192
COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


class Cursor:
    """A position in a text that is read one chunk at a time.

    Patterns begin with a newline, because that is quick to search for. The cursor therefore puts a
    newline before the first line too.
    """

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at, self._ended = file, "\n", 0, False
        # The number of the line that follows, when the cursor is at a newline.
        self.line = 1
        self.match: re.Match[str] | None = None

    def until(self, pattern: re.Pattern[str], *, skip: int = 0) -> Iterator[str]:
        """Yield the text before the next match, and set `match`, to None if the text ends."""
        while True:
            safe = len(self._text) if self._ended else len(self._text) - LOOKAHEAD
            match = pattern.search(self._text, self._at + skip)
            self.match = match if match and match.start() < safe else None
            end = self.match.start() if self.match else safe
            if end > self._at:
                piece, self._at, skip = self._text[self._at : end], end, 0
                self.line += piece.count("\n")
                yield piece
            if self.match or self._ended:
                return
            more = self._file.read(CHUNK)
            self._ended = not more
            # Terminals add colours, and web pages turn indentation into no-break spaces.
            more = COLOUR.sub("", more) if "\x1b" in more else more
            self._text, self._at = self._text[self._at :] + (more.replace("\xa0", " ") or "\n"), 0

    def put_back(self, text: str) -> None:
        """Read `text` next, as the start of a line."""
        self._text, self._at = f"\n{text}{self._text[self._at :]}", 0
        self.line -= text.count("\n") + 1
