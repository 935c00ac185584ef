"""Finding the few lines that matter in a large text, without visiting the others."""

from collections.abc import Iterable, Iterator

LINE_LIMIT = 64 * 1024


def lines_with(text: str, needles: Iterable[str]) -> Iterator[str]:
    """The lines that contain any of `needles`, in order, each cut at `LINE_LIMIT`."""
    ends: dict[int, int] = {}
    for needle in needles:
        at = text.find(needle)
        while at >= 0:
            end = text.find("\n", at)
            end = len(text) if end < 0 else end
            ends[text.rfind("\n", 0, at) + 1] = end
            at = text.find(needle, end)
    for start in sorted(ends):
        yield text[start : min(ends[start], start + LINE_LIMIT)]
