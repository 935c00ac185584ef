"""Keeping a user's token and certificate, and the cluster's authority, current."""

import asyncio
import math
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from tenure.kube.config.files import read_text
from tenure.kube.config.settings import Config, Plugin, Source
from tenure.kube.config.tls import namesakes, tls_context
from tenure.kube.errors import KubeError
from tenure.text import printable

AUTHORITY_READ_EVERY = 1.0


@dataclass(frozen=True, repr=False, eq=False)
class Credential:
    """What one request presents. Connections are pooled by `tls`, so a new context reconnects."""

    token: str
    pair: tuple[str, str]
    tls: ssl.SSLContext
    expires: float = math.inf


class Credentials:
    """One client's credentials, read again or renewed whenever they may have changed."""

    def __init__(self, config: Config) -> None:
        self._config = config
        # The authorities as last read, and the part of them that is in use.
        self._bundle = self._trusted = ""
        self._bundle_read_at = -math.inf
        self._last: Credential | None = None
        self._rejected: Credential | None = None
        self._plugin_run: asyncio.Task[Credential] | None = None

    @property
    def refreshing(self) -> bool:
        return self._plugin_run is not None and not self._plugin_run.done()

    def check(self) -> None:
        """Raise if the certificates or the token are unusable. No plugin is run."""
        self._from_files()

    async def current(self) -> Credential:
        if self._last and time.monotonic() > self._bundle_read_at + AUTHORITY_READ_EVERY:
            self._follow_bundle()
        plugin, last = self._config.plugin, self._last
        if plugin is None:
            return self._from_files()
        if last and last is not self._rejected and time.time() < last.expires:
            return last
        if self._plugin_run is None or self._plugin_run.done():
            self._plugin_run = asyncio.create_task(self._from_plugin(plugin))
            # Every request may have given up by the time it fails.
            self._plugin_run.add_done_callback(lambda run: run.cancelled() or run.exception())
        run = self._plugin_run
        # Waiting does not cancel the run, so a plugin slower than one request still finishes.
        await asyncio.wait([run])
        if run.cancelled():
            raise KubeError("the client was closed while its credential plugin ran")
        return run.result()

    def reject(self, credential: Credential) -> None:
        """Note a 401. A late one, for a credential since replaced, changes nothing."""
        if credential is self._last:
            self._rejected = credential

    def other_contexts(self, credential: Credential) -> Iterator[ssl.SSLContext]:
        """Give the TLS contexts that may trust a server which `credential`'s did not.

        Each stays in use for later requests, unless the next one is asked for.
        """
        self._follow_bundle()
        if self._last and self._last.tls is not credential.tls:
            yield self._last.tls
        bundle, tried = self._bundle, self._trusted
        for authorities in (*namesakes(bundle), bundle):
            if authorities != tried and bundle == self._bundle and self._last:
                self._trust(authorities)
                yield self._last.tls

    async def close(self) -> None:
        if self._plugin_run:
            self._plugin_run.cancel()
            await asyncio.wait([self._plugin_run])

    def _follow_bundle(self) -> None:
        self._bundle_read_at = time.monotonic()
        # Halfway through a rotation the file is missing or incomplete, and the last one serves.
        with suppress(KubeError):
            if (bundle := _read(self._config.ca, "certificate authority")) != self._bundle:
                self._trust(bundle)
                self._bundle = bundle

    def _trust(self, authorities: str) -> None:
        if last := self._last:
            self._last = replace(last, tls=self._context(authorities, last.pair))
            if last is self._rejected:
                self._rejected = self._last
            self._trusted = authorities

    def _context(self, authorities: str, pair: tuple[str, str]) -> ssl.SSLContext:
        return tls_context(
            ca=authorities,
            insecure=self._config.insecure,
            server_name=self._config.server_name,
            certificate=pair[0],
            key=pair[1],
        )

    def _from_files(self) -> Credential:
        # Reading them costs far less than the request, and so no rotation is ever missed.
        config, last = self._config, self._last
        try:
            token = _read(config.token, "token file")
            pair = _read(config.certificate, "client certificate"), _read(config.key, "client key")
            if last and (token, pair) == (last.token, last.pair):
                return last
            return self._use(token, pair)
        except KubeError:
            # Halfway through a rotation, a file is missing or a key is not its certificate's.
            if last is None or last is self._rejected:
                raise
            return last

    async def _from_plugin(self, plugin: Plugin) -> Credential:
        from tenure.kube.config.exec_plugin import run

        issued = await run(plugin)
        expiry = issued.expiration_timestamp
        return self._use(
            (issued.token or "").strip(),
            (issued.client_certificate_data or "", issued.client_key_data or ""),
            expiry.timestamp() if expiry else math.inf,
        )

    def _use(self, token: str, pair: tuple[str, str], expires: float = math.inf) -> Credential:
        if not (token.isascii() and token.isprintable()):
            raise KubeError("the token is not one line of ASCII text; copy it again")
        if not self._last:
            self._bundle = self._trusted = _read(self._config.ca, "certificate authority")
        same = self._last and self._last.pair == pair and self._last.tls
        tls = same or self._context(self._trusted, pair)
        self._last = Credential(token, pair, tls, expires)
        return self._last


def _read(source: Source, what: str) -> str:
    if not source.path:
        return source.text
    try:
        if text := read_text(source.path, what):
            return text
        raise KubeError(printable(f"the {what} {source.path} is empty"))
    except KubeError:
        if source.text:  # `token` stands in for a `tokenFile` that is not there
            return source.text
        raise
