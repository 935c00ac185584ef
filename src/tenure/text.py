"""Keeping other people's text harmless in a terminal or a log."""


def printable(text: str) -> str:
    """Return `text` on one line, with control and invisible characters spelled as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def clip(text: str, limit: int) -> str:
    """Return `text` as `printable` does, cut to `limit` characters."""
    text = printable(text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 3] + "..."
