"""Durations as an SVG bar chart on a logarithmic scale."""

import math
from html import escape

from benchmarks.report import duration

WIDTH, LEFT, RIGHT, ROW = 720, 200, 660, 19
# The scale runs from 1 ms to 100 s.
LOWEST, HIGHEST = -3, 2
# Middle tones on no background, which read on a light page and on a dark one.
INK, BAR, ACCENT = "#737d88", "#8c959f", "#2f81f7"


def bars(title: str, panels: dict[str, dict[str, float]], highlight: str, floor: float) -> str:
    """One group of bars for each panel, and a dashed line at `floor`. Values are in seconds."""
    shapes, y = [_text(8, 20, title, 'font-size="15" font-weight="bold"')], 26
    for heading, values in panels.items():
        y += ROW + 8
        shapes.append(_text(8, y, heading, 'font-weight="bold"'))
        top = y + 6
        bottom = top + len(values) * ROW + 1
        for power in range(LOWEST, HIGHEST + 1):
            shapes.append(_line(_x(10**power), top, bottom, 'stroke-opacity="0.25"'))
        for name, seconds in values.items():
            y += ROW
            ours, end = name == highlight, _x(seconds)
            style = f'fill="{ACCENT}" font-weight="bold"' if ours else ""
            shapes += [
                _text(LEFT - 8, y, name, f'text-anchor="end" {style}'),
                f'<rect x="{LEFT}" y="{y - 11}" width="{end - LEFT}" height="13" '
                f'fill="{ACCENT if ours else BAR}"/>',
                _text(end + 6, y, duration(seconds), style),
            ]
        shapes.append(_line(_x(floor), top, bottom, 'stroke-dasharray="3 3" stroke-width="1.5"'))
    y += ROW + 4
    for power in range(LOWEST, HIGHEST + 1):
        label = f"{10**power} s" if power >= 0 else f"{10 ** (power + 3)} ms"
        shapes.append(_text(_x(10**power), y, label, 'text-anchor="middle"'))
    y += ROW
    shapes.append(_text(LEFT, y, f"Dashed: the floor for a handover, {duration(floor)}"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {y + 10}" '
        f'role="img" font-family="sans-serif" font-size="12" fill="{INK}">\n'
        f"<title>{escape(title)}</title>\n" + "\n".join(shapes) + "\n</svg>\n"
    )


def _x(seconds: float) -> int:
    power = math.log10(max(seconds, 10**LOWEST))
    return round(LEFT + (power - LOWEST) / (HIGHEST - LOWEST) * (RIGHT - LEFT))


def _text(x: int, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'


def _line(x: int, top: int, bottom: int, style: str) -> str:
    return f'<path d="M{x} {top}V{bottom}" stroke="{INK}" {style}/>'
