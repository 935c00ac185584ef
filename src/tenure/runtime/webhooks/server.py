"""Serving a manager's webhooks over TLS, for as long as the replica runs."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import inf
from pathlib import Path

from tenure.concurrency import Tasks, first_of
from tenure.election.settings import parse_address
from tenure.election.status import serve
from tenure.errors import TenureError
from tenure.kube.errors import ApiError
from tenure.kube.resources import Object
from tenure.log import RepeatFilter, log
from tenure.manifests.objects import app_name
from tenure.manifests.workload import WEBHOOK_PORT
from tenure.runtime.client.access import Access
from tenure.runtime.spec.declarations import Declarations
from tenure.runtime.spec.options import Options
from tenure.runtime.webhooks import configurations
from tenure.runtime.webhooks.answering import application
from tenure.runtime.webhooks.certificates import Certificate, joined
from tenure.runtime.webhooks.registration import Registration

CHECK_PERIOD, RETRY_PERIOD = 10.0, 0.5
# How long the API servers get to load a new `caBundle` before its certificate is served.
PROPAGATION = 1.0
# A pod stays among its Service's endpoints for a moment after it was told to stop.
LINGER = 3.0
# How long a former authority stays trusted. Kubelets renew a mounted Secret minutes apart.
OVERLAP = 900.0
STAY_REGISTERED = "the webhooks stay registered, and fail while no replica runs"


class WebhookServer:
    """One replica's webhooks, with their certificate and their registration."""

    def __init__(self, declarations: Declarations, options: Options, access: Access) -> None:
        self._declarations, self._watched, self._access = declarations, options.namespaces, access
        self._client, self._in_pod = access.client, access.client.config.in_cluster
        self._folder = Path(options.webhook_cert_dir) if options.webhook_cert_dir else None
        self._listen = parse_address(options.webhook_listen or f":{WEBHOOK_PORT}")
        if not (self._in_pod or options.webhook_listen):
            raise TenureError(
                "this manager has webhooks, and must not run without them; give --webhook-listen "
                "an address that the API server can reach, as in 127.0.0.1:9443"
            )
        if not self._in_pod and self._listen[0] in (None, "0.0.0.0", "::"):
            raise TenureError(
                "outside a pod, --webhook-listen is also where the API server calls; give a host "
                "that it can reach, as in 127.0.0.1:9443"
            )
        self._stored: set[str] = set()
        self._served_since = inf
        self._served: Certificate | None = None
        self._tls: ssl.SSLContext | None = None
        self._registered = asyncio.Event()
        self._leading, self._wake = False, asyncio.Event()
        # Why the webhooks cannot be called. Empty once they can.
        self.problem = "the webhooks have not been registered yet"

    def set_leading(self, leading: bool) -> None:
        self._leading = leading
        if leading:
            self._wake.set()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        app = application(self._declarations, self._access, self._stored)
        # Each connection is moved to the present certificate's context, so rotation closes nothing.
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.sni_callback = lambda socket, *_: setattr(socket, "context", self._tls or tls)
        if self._folder:
            Certificate.of_folder(self._folder).context()
        async with serve(app, self._listen, tls, "--webhook-listen") as port, Tasks() as tasks:
            tasks.spawn(self._maintain(registration := self._registration(port)))
            # A cache that needs a conversion waits for the registration, and any other need not.
            await first_of(self._registered.wait(), asyncio.sleep(CHECK_PERIOD))
            try:
                yield
            finally:
                if self._registered.is_set() and not self._in_pod:
                    log.warning("%s; %s", STAY_REGISTERED, registration.leftovers())
                await asyncio.sleep(LINGER if self._in_pod else 0)

    def _registration(self, port: int) -> Registration:
        app, home, declared = app_name(self._access.name), self._access.home, self._declarations
        if self._in_pod:
            namespace = self._client.config.namespace
            host = f"{configurations.service_name(app)}.{namespace}.svc"
            address = configurations.behind_service(app, namespace)
        else:
            host = str(self._listen[0])
            origin = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
            log.info("serving webhooks at %s", origin)

            def address(path: str) -> Object:
                return {"url": origin + path}

        return Registration(
            self._client,
            app,
            home,
            self._access.taps.reviewed or self._watched,
            declared.admissions,
            declared.converted,
            host,
            address,
            self._in_pod,
            self._stored,
        )

    async def _maintain(self, registration: Registration) -> None:
        failures, pause = RepeatFilter(), RETRY_PERIOD
        while True:
            self._wake.clear()
            try:
                # Replicas outside pods have no Service, so the API server calls the leader.
                await self._refresh(registration, self._in_pod or self._leading)
            except TenureError as error:
                pause = min(2 * pause, CHECK_PERIOD) if self._registered.is_set() else RETRY_PERIOD
                if isinstance(error, ApiError) and error.is_conflict():
                    # Another replica was quicker.
                    pause = RETRY_PERIOD / 10
                else:
                    failures.warn(message := f"cannot register the webhooks: {error}")
                    self.problem = self.problem and message
            else:
                self.problem, pause = "", CHECK_PERIOD
                self._registered.set()
                failures.recovered()
            await first_of(asyncio.sleep(pause), self._wake.wait())

    async def _refresh(self, registration: Registration, move_here: bool) -> None:
        folder = self._folder
        for admission in self._declarations.admissions:
            # A webhook on a misnamed resource would never be called. A CRD may come later.
            if "." not in admission.cache.resource:
                await self._access.discovery.named(admission.cache.resource)
        certificate = Certificate.of_folder(folder) if folder else await registration.certificate()
        tls = None if certificate == self._served else certificate.context()
        self._tls = self._tls or tls
        trusted = certificate.trusted
        if self._served and not folder and self._served.chain not in trusted:
            # The Secret was deleted or restored, and no longer has what the replicas serve.
            trusted += self._served.chain
        settled = not tls and time.monotonic() - self._served_since > OVERLAP

        def trust(bundle: bytes) -> bytes:
            return joined(bundle, trusted, settled=settled) if folder else trusted

        await registration.register(trust, move_here=move_here)
        if tls:
            await asyncio.sleep(PROPAGATION if self._served else 0)
            # The folder may have been read halfway through a change.
            if not folder or Certificate.of_folder(folder) == certificate:
                self._served, self._tls, self._served_since = certificate, tls, time.monotonic()
