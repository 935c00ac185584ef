"""Who is at work, in true time, and the promises that must hold between them."""


class Referee:
    """Fails the history if two terms overlap or a token falls."""

    def __init__(self, world, *, go_is_tame):
        self._world = world
        self._go_is_tame = go_is_tame
        self.at_work = []
        # Of Tenure's terms: (start, name, token).
        self.terms = []
        # Names the last term, which alone may leave the next a note. A wild Go peer's do not count.
        self.last_term = ""

    def began(self, process, token=None):
        """Go has no token."""
        process.note("BEGINS WORK" if token is None else f"BEGINS WORK with token {token}")
        for other in self.at_work:
            detail = f"{process.name} began while {other.name} was at work"
            if not process.is_go and not other.is_go:
                self._world.fail("overlap", detail)
            if self._go_is_tame:
                self._world.fail("overlap with Go", detail)
        self.at_work.append(process)
        if self._go_is_tame or not process.is_go:
            self.last_term = f"{process.name} at {self._world.now}"
        if token is not None:
            # After a restore, a replica answers only for the tokens that it has seen.
            last = self.terms[-1][2] if self.terms else 0
            if token <= (last := process.seen_token if process.store.restores else last):
                self._world.fail("token", f"{process.name} got {token} after {last}")
            self.terms.append((self._world.now, process.name, token))

    def stopped(self, process):
        if process in self.at_work:
            process.note("STOPS WORK")
            self.at_work.remove(process)

    def renewed(self, sent_at):
        """A leader has emerged once it renews after the faults: an old term running out is none."""
        if sent_at > self._world.calm_at:
            self._world.finished = True
