"""Carries orders from a replica's elections to its liaison, and news back."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from msgspec import structs

from tenure.election.core.liaison import QUICK_BEAT, News, Orders
from tenure.election.core.peering import Peering
from tenure.election.settings import Settings
from tenure.log import log
from tenure.text import printable


class _Campaign(Protocol):
    """What a link needs of the campaigns that share it."""

    def advance(self) -> None: ...

    def crash(self, error: BaseException) -> None: ...


class PeerLink:
    """The replica's end of its liaison. `send` raises `OSError` if the liaison cannot be told."""

    def __init__(
        self, peering: Peering, send: Callable[[Orders], None], settings: Settings
    ) -> None:
        self.peering, self._send, self._lock = peering, send, settings.lock
        # The liaison's process.
        self.pid = 0
        self.campaigns: list[_Campaign] = []
        # Hears of each deadline before any election acts on the crew that sets it.
        self.on_deadline: Callable[[float], None] = lambda deadline: None
        self._loop = asyncio.get_running_loop()
        self._sent, self._syncing = Orders(), False
        self._warned: set[str] = set()

    def receive(self, news: News) -> None:
        old, self.peering.news = self.peering.news, news
        self.on_deadline(news.deadline)
        self._report(old, news)
        # A deadline that only moves on concerns no election before its own timer rings.
        if news != structs.replace(old, deadline=news.deadline) or self.peering.held_back:
            self.peering.held_back = False
            for campaign in self.campaigns:
                campaign.advance()

    def crash(self, error: Exception) -> None:
        for campaign in self.campaigns:
            campaign.crash(error)

    def advanced(self) -> None:
        """An election may have new orders. All that advance in one turn send them together."""
        if not self._syncing:
            self._syncing = True
            self._loop.call_soon(self._sync)

    def _sync(self) -> None:
        try:
            if (orders := self.peering.orders()) != self._sent:
                self._send(orders)
            self._sent, self._syncing = orders, False
        except BlockingIOError:
            self._loop.call_later(QUICK_BEAT, self._sync)
        except OSError:
            # The liaison has ended, which the end of its news reports.
            pass

    def _report(self, old: News, news: News) -> None:
        if news.crew != old.crew and news.spell == old.spell:
            names = ", ".join(printable(each.holder) for each in news.crew)
            log.info("the deputies for %s are now: %s", self._lock, names or "none")
        for peer in self._sent.peers:
            if peer.holder in news.unreachable - self._warned:
                self._warned.add(peer.holder)
                log.warning(
                    "nothing is heard from the peer %s at %s, UDP port %d. If it is running, check "
                    "network policies and --peer-listen. Until then, neither of the two takes %s "
                    "from the other before its lease runs out",
                    *(printable(peer.holder), printable(peer.host), peer.port, self._lock),
                )
