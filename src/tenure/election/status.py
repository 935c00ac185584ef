"""The HTTP endpoints that say how a replica is and who leads."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from math import inf
from ssl import SSLContext
from typing import Any

from aiohttp import web
from prometheus_client import generate_latest

from tenure.election.core.record import identity_of
from tenure.election.roles import ReplicaStatus, Reporting
from tenure.election.settings import Address
from tenure.errors import TenureError
from tenure.text import printable


def describe(candidate: Reporting, status: ReplicaStatus) -> dict[str, Any]:
    return {
        "lock": candidate.settings.lock,
        "holder": status.leader,
        "name": status.leader and identity_of(status.leader),
        "identity": candidate.settings.holder,
        "isLeader": status.token is not None,
        "token": status.token,
        "remainingSeconds": round(status.remaining, 3) if 0 < status.remaining < inf else None,
        "deputies": status.deputies,
    }


def application(
    candidate: Reporting,
    problem: Callable[[], str] = lambda: "",
    webhook_problem: Callable[[], str] | None = None,
    promise: Callable[[ReplicaStatus], ReplicaStatus] = lambda status: status,
) -> web.Application:
    """`problem` says why the work cannot be done, if it cannot. The replica is then not ready.

    `promise` has the last word on each answer of `/leader`.
    """

    async def webhooks(_: web.Request) -> web.Response:
        reason = webhook_problem() if webhook_problem else "this program has no webhooks"
        return web.Response(status=503 if reason else 200, text=f"{printable(reason) or 'ok'}\n")

    async def healthz(_: web.Request) -> web.Response:
        if not candidate.replica_status().healthy:
            return web.Response(status=500, text="the work has outlived its lease\n")
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if reason := problem():
            return web.Response(status=503, text=f"{printable(reason)}\n")
        if not candidate.replica_status().ready:
            return web.Response(status=503, text="the lock has not been read yet\n")
        return web.Response(text="ok\n")

    async def leader(_: web.Request) -> web.Response:
        answer = describe(candidate, promise(candidate.replica_status()))
        return web.json_response(answer, headers={"Cache-Control": "no-store"})

    async def metrics(_: web.Request) -> web.Response:
        kind = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=generate_latest(), headers={"Content-Type": kind})

    app = web.Application()
    app.add_routes(
        web.get(f"/{page.__name__}", page) for page in (healthz, readyz, leader, metrics)
    )
    app.router.add_get("/readyz/webhooks", webhooks)
    return app


@asynccontextmanager
async def serve(
    app: web.Application, address: Address, tls: SSLContext | None = None, flag: str = "--listen"
) -> AsyncIterator[int]:
    """Serve `app` for the length of the block, which is given the port."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address, ssl_context=tls).start()
        except (OSError, UnicodeError) as error:
            raise TenureError(
                f"cannot listen on {address[0] or ''}:{address[1]}: {error}; "
                f"choose another address for {flag}"
            ) from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
