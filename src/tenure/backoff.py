"""Exponential backoff."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    """Waits that start at `first` seconds and double up to `longest`.

    Each wait is shortened by a random share of up to `jitter`, which keeps things that failed
    together from retrying together.
    """

    first: float
    longest: float
    jitter: float = 0.0

    def after(self, failures: int) -> float:
        """Return how long to wait after so many failures in a row, counted from 1."""
        doubled = self.first * 2.0 ** min(failures - 1, 30)
        return min(doubled, self.longest) * random.uniform(1 - self.jitter, 1)
