"""Serving a manager's webhooks over TLS, for as long as the replica runs."""

import argparse
import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import msgspec
from aiohttp import web

from tenure.concurrency import Tasks, first_of
from tenure.election.settings import Settings
from tenure.election.status import parse_address, serve
from tenure.errors import TenureError
from tenure.kube.client import Client
from tenure.kube.discovery import Discovery
from tenure.kube.errors import ApiError
from tenure.kube.resources import Object
from tenure.log import RepeatFilter, log
from tenure.manifests.objects import app_name
from tenure.manifests.workload import WEBHOOK_PORT
from tenure.runtime.context.context import Context
from tenure.runtime.spec.declarations import Declarations
from tenure.runtime.webhooks import configurations
from tenure.runtime.webhooks.certificates import Certificate
from tenure.runtime.webhooks.registration import Registration
from tenure.runtime.webhooks.reviews import Admission, convert_all

CHECK_PERIOD, RETRY_PERIOD = 10.0, 0.5
# How long the API servers get to load a new `caBundle` before its certificate is served.
PROPAGATION = 1.0
# A pod stays among its Service's endpoints for a moment after it was told to stop.
LINGER = 3.0
# A conversion of a list has all of its objects in one request.
LARGEST_REVIEW = 256 * 2**20


class WebhookServer:
    """One replica's webhooks, with their certificate and their registration."""

    def __init__(
        self,
        declarations: Declarations,
        client: Client,
        settings: Settings,
        options: argparse.Namespace,
    ) -> None:
        self._declarations = declarations
        self._client, self._discovery = client, Discovery(client)
        self._settings = settings
        self._in_pod = client.config.in_cluster
        self._folder = options.webhook_cert_dir and Path(options.webhook_cert_dir)
        self._listen = parse_address(options.webhook_listen or f":{WEBHOOK_PORT}")
        if not self._in_pod and self._listen[0] in (None, "0.0.0.0", "::"):
            raise TenureError(
                "outside a pod, --webhook-listen is also where the API server calls; give a host "
                "that it can reach, as in 127.0.0.1:9443"
            )
        for each in declarations.definitions:
            guarded = any(admission.resource == each.name for admission in declarations.admissions)
            if guarded and "scale" in each.version["subresources"]:
                log.warning("kubectl scale passes by the webhooks of %s; use rules=", each.name)
        self._served: Certificate | None = None
        self._tls: ssl.SSLContext | None = None
        self._registered = asyncio.Event()
        # Set it to have the registration checked at once.
        self.wake = asyncio.Event()
        # Why the webhooks cannot be called. Empty once they can.
        self.problem = "the webhooks have not been registered yet"

    @asynccontextmanager
    async def serving(
        self, new_context: Callable[[str], Context], leading: Callable[[], bool]
    ) -> AsyncIterator[None]:
        app = web.Application(client_max_size=LARGEST_REVIEW)
        own = {each.finalizer[0] for each in self._declarations.controllers if each.finalizer}
        for admission in self._declarations.admissions:
            app.router.add_post(admission.path, partial(_admit, admission, new_context, own))
        convert = partial(convert_all, self._declarations.conversions)
        app.router.add_post(configurations.CONVERT_PATH, partial(_answer, convert))
        # Each connection is moved to the present certificate's context, so rotation closes nothing.
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.sni_callback = lambda socket, *_: setattr(socket, "context", self._tls or tls)
        if self._folder:
            Certificate.of_folder(self._folder).context()
        async with serve(app, self._listen, tls, "--webhook-listen") as port, Tasks() as tasks:
            tasks.spawn(self._maintain(self._registration(port), leading))
            # A cache that needs a conversion waits for the registration, and any other need not.
            await first_of(self._registered.wait(), asyncio.sleep(CHECK_PERIOD))
            try:
                yield
            finally:
                await asyncio.sleep(LINGER if self._in_pod else 0)

    def _registration(self, port: int) -> Registration:
        app, home, declared = (
            app_name(self._settings.name),
            self._settings.namespace,
            self._declarations,
        )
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
            declared.namespaces,
            declared.admissions,
            declared.converted,
            host,
            address,
            self._in_pod,
        )

    async def _maintain(self, registration: Registration, leading: Callable[[], bool]) -> None:
        failures, pause = RepeatFilter(), RETRY_PERIOD
        while True:
            self.wake.clear()
            try:
                # Replicas outside pods have no Service, so the API server calls the leader.
                await self._refresh(registration, self._in_pod or leading())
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
            await first_of(asyncio.sleep(pause), self.wake.wait())

    async def _refresh(self, registration: Registration, move_here: bool) -> None:
        folder = self._folder
        for admission in self._declarations.admissions:
            # A webhook on a misnamed resource would never be called. A CRD may come later.
            if "." not in admission.resource:
                await self._discovery.named(admission.resource)
        certificate = Certificate.of_folder(folder) if folder else await registration.certificate()
        tls = None if certificate == self._served else certificate.context()
        self._tls = self._tls or tls
        trusted = certificate.trusted
        if self._served and not folder and self._served.chain not in trusted:
            # The Secret was deleted or restored, and no longer has what the replicas serve.
            trusted += self._served.chain
        await registration.register(trusted, move_here=move_here)
        if tls:
            await asyncio.sleep(PROPAGATION if self._served else 0)
            self._served, self._tls = certificate, tls


async def _admit(
    admission: Admission,
    new_context: Callable[[str], Context],
    finalizers: set[str],
    request: web.Request,
) -> web.Response:
    review = partial(admission.review, context=new_context(admission.name), finalizers=finalizers)
    return await _answer(review, request)


async def _answer(
    respond: Callable[[Object], Awaitable[Object]], request: web.Request
) -> web.Response:
    try:
        review = msgspec.json.decode(await request.read(), type=Object)
        envelope = {key: review[key] for key in ("apiVersion", "kind")}
        uid = review["request"]["uid"]
    except (msgspec.DecodeError, RecursionError, KeyError, TypeError):
        return web.Response(status=400, text="this is not a review from an API server\n")
    envelope["response"] = {"uid": uid} | await respond(review["request"])
    return web.Response(body=msgspec.json.encode(envelope), content_type="application/json")
