"""Printing tables and documents. Every cell is made printable here."""

import argparse
import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Sequence

from tenure.text import clip

COLOURS = {"green": 32, "yellow": 33, "red": 31, "bold": 1, "dim": 2}
GUTTER = "  "
# No name in Kubernetes is cut. A cell past `WIDEST_COLUMN` sticks out, and widens no other row.
LONGEST_CELL, WIDEST_COLUMN, LONGEST_MESSAGE = 320, 120, 2000


def add_output_flag(parser: argparse.ArgumentParser, *, wide: bool = False) -> None:
    """Add `-o`. The default form answers to both `text` and `table`, on every command."""
    parser.add_argument(
        "-o",
        "--output",
        type=lambda style: "text" if style == "table" else style,
        choices=("text", "wide", "json", "yaml") if wide else ("text", "json", "yaml"),
        default="text",
        help="default: text",
    )


def warn(message: str) -> None:
    print(f"tenure: {clip(message, LONGEST_MESSAGE)}", file=sys.stderr, flush=True)


def paint(text: str, colour: str | None) -> str:
    plain = (
        not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    )
    return text if plain or not colour else f"\x1b[{COLOURS[colour]}m{text}\x1b[0m"


def width() -> int | None:
    """Return the terminal's width, or None for a pipe, unless COLUMNS is set."""
    if sys.stdout.isatty() or "COLUMNS" in os.environ:
        return shutil.get_terminal_size().columns
    return None


def wrap(text: str, limit: int, first: str, rest: str) -> list[str]:
    """Wrap text, indented by `first` and then `rest`. A name that fits a line stays whole."""
    room = max(limit - len(rest), 20)
    # A path is broken after a slash.
    broken = re.sub(
        rf"\S{{{room + 1},}}",
        lambda word: " ".join(
            re.findall(rf".{{1,{room}}}$|.{{1,{room - 1}}}[/:]|.{{1,{room}}}", word[0])
        ),
        clip(text, LONGEST_MESSAGE),
    )
    return textwrap.wrap(
        broken,
        limit,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def print_document(document: object, style: str, *, stream: bool = False) -> None:
    """Print `json` or `yaml`. Both escape whatever could drive a terminal."""
    if style == "json":
        print(json.dumps(document, indent=None if stream else 2), flush=True)
    else:
        import yaml

        text = yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False, explicit_start=stream)
        print(text, end="", flush=True)


class Table:
    """Columns as kubectl prints them. Only a cell that is longer than any name is cut short.

    If the rows are too wide for the terminal, the first `keys` cells of each, joined by a slash,
    get a line of their own.
    """

    def __init__(self, header: Sequence[str], keys: int, colours: dict[str, str]) -> None:
        self._header = header
        self._keys = keys
        self._colours = colours
        self._widths: list[int] = []
        self._stacked = False

    def print(self, rows: Sequence[Sequence[str | None]]) -> None:
        """Print rows, under the header the first time."""
        lines = [[clip(cell or "-", LONGEST_CELL) for cell in row] for row in rows]
        first = not self._widths
        if first:
            lines.insert(0, list(self._header))
        widths = [min(max(map(len, column)), WIDEST_COLUMN) for column in zip(*lines, strict=True)]
        self._widths = list(map(max, widths, self._widths or widths))
        limit = width()
        if first and limit:
            self._stacked = sum(self._widths) + len(GUTTER) * (len(widths) - 1) > limit
        for cells in lines:
            print(self._stack(cells, limit) if self._stacked and limit else self._join(cells))
        sys.stdout.flush()

    def _join(self, cells: list[str]) -> str:
        padded = map(self._pad, cells, self._widths)
        return GUTTER.join(padded).rstrip()

    def _pad(self, cell: str, size: int) -> str:
        return paint(cell, self._colours.get(cell)) + " " * (size - len(cell))

    def _stack(self, cells: list[str], limit: int) -> str:
        keys = self._keys
        lines, used = [paint("/".join(c for c in cells[:keys] if c != "-"), "bold")], limit
        aligned = sum(size + len(GUTTER) for size in self._widths[keys:]) <= limit
        for index, (cell, size) in enumerate(zip(cells[keys:], self._widths[keys:], strict=True)):
            size = size if aligned or not index else len(cell)
            if used + len(GUTTER) + len(cell) > limit:
                lines.append("")
                used = 0
            lines[-1] += GUTTER + self._pad(cell, size)
            used += len(GUTTER) + size
        return "\n".join(line.rstrip() for line in lines)
