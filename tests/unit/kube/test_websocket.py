"""A websocket, such as that of an exec, outlives a peer that is slow to read."""

import asyncio

from aiohttp import web
from aiohttp.test_utils import TestServer

from tenure.kube.client import Client
from tenure.kube.config.settings import Config
from tenure.kube.connection import pool

CHUNK, CHUNKS = bytes(2**16), 512


async def test_a_peer_may_stop_reading_for_longer_than_the_user_timeout(monkeypatch):
    monkeypatch.setitem(pool.TCP_OPTIONS, "TCP_USER_TIMEOUT", 100)

    async def count(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        request.transport.pause_reading()
        await asyncio.sleep(1)
        request.transport.resume_reading()
        await socket.send_json(sum([len(await socket.receive_bytes()) for _ in range(CHUNKS)]))
        return socket

    (app := web.Application()).router.add_get("/", count)
    async with (
        TestServer(app) as server,
        Client(Config(server=str(server.make_url("")))) as client,
        client.websocket("/", (), lambda: None) as socket,
    ):
        for _ in range(CHUNKS):
            await socket.send_bytes(CHUNK)
        assert await socket.receive_json() == len(CHUNK) * CHUNKS
