"""The errors that Tenure shows to people."""


class TenureError(Exception):
    """A failure whose message is one line: what failed, on which object, and what to do next."""


class PermanentError(TenureError):
    """Says that trying again cannot help.

    A reconciler raises it to wait for its object to change, and a webhook to refuse a request.
    """


class LeadershipLost(Exception):
    """The term is over, and the work must stop.

    It is no `TenureError`: losing a term is part of normal operation, and a handler for
    configuration or API failures must not swallow it.
    """
