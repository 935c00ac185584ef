"""Finding the few lines that matter in a large text, without visiting the others."""

from collections.abc import Iterable

LINE_LIMIT = 64 * 1024


def spans_with(text: str, needles: Iterable[str]) -> dict[int, int]:
    """Map the start of each line that has any of `needles` to its end, or to `LINE_LIMIT`."""
    ends: dict[int, int] = {}
    for needle in needles:
        at = text.find(needle)
        while at >= 0:
            start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at)
            end = len(text) if end < 0 else end
            ends[start] = min(end, start + LINE_LIMIT)
            at = text.find(needle, end)
    return ends
