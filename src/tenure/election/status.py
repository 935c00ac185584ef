"""The HTTP endpoints that say how a replica is and who leads."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web
from prometheus_client import generate_latest

from tenure.election import clock
from tenure.election.driver import Campaign
from tenure.election.machine import Phase
from tenure.election.settings import identity_of
from tenure.errors import TenureError

Address = tuple[str | None, int]


def parse_address(text: str) -> Address:
    """Read `HOST:PORT`, `[IPV6]:PORT`, or `:PORT` for every interface."""
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or len(port) > 5 or int(port) > 65535:
        raise TenureError(f"cannot listen on {text!r}; give HOST:PORT, as in 127.0.0.1:8080")
    return host.strip("[]") or None, int(port)


def describe(campaign: Campaign) -> dict[str, Any]:
    elector = campaign.elector
    remaining = elector.deadline - clock.now() if elector.phase is Phase.LEADING else 0
    leading = remaining > 0
    holder = elector.leader if leading or elector.leader != elector.holder else None
    return {
        "lock": campaign.settings.lock,
        "holder": holder,
        "name": identity_of(holder) if holder else None,
        "identity": elector.holder,
        "isLeader": leading,
        "token": campaign.token if leading else None,
        "remainingSeconds": round(remaining, 3) if leading else None,
    }


def application(campaign: Campaign) -> web.Application:
    elector = campaign.elector

    async def healthz(_: web.Request) -> web.Response:
        overdue = clock.now() - elector.deadline > elector.timings.lease - elector.timings.renew
        if elector.phase is Phase.LOST and overdue:
            return web.Response(status=500, text="the work has outlived its lease\n")
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        # An API outage leaves a replica ready: all would fail together and empty the Service.
        if not all(seat.seen for seat in elector.seats):
            return web.Response(status=503, text="the lock has not been read yet\n")
        return web.Response(text="ok\n")

    async def leader(_: web.Request) -> web.Response:
        return web.json_response(describe(campaign), headers={"Cache-Control": "no-store"})

    async def metrics(_: web.Request) -> web.Response:
        kind = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=generate_latest(), headers={"Content-Type": kind})

    app = web.Application()
    app.add_routes(
        web.get(f"/{page.__name__}", page) for page in (healthz, readyz, leader, metrics)
    )
    return app


@asynccontextmanager
async def serve(app: web.Application, address: Address) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address).start()
        except (OSError, UnicodeError) as error:
            raise TenureError(
                f"cannot listen on {address[0] or ''}:{address[1]}: {error}; "
                "choose another address for --listen"
            ) from None
        yield
    finally:
        await runner.cleanup()
