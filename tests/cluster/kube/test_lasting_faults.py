"""Faults that repeat or never end: they must be noticed, and be logged only once."""

import asyncio
import json
import logging
import socket
import time
from contextlib import aclosing
from dataclasses import replace

import pytest
from support.proxies import Gateway

from tenure.kube.client import Client
from tenure.kube.config import load_config
from tenure.kube.config.settings import Source
from tenure.kube.connection.hangs import LAST_CHANCE, WARY_LAST_CHANCE, Exchange, Hangs
from tenure.kube.connection.servers import Servers
from tenure.kube.errors import Unreachable
from tenure.kube.listwatch import Selection, changes
from tenure.kube.resources import CONFIGMAPS


def answer(*lines):
    body = "".join(json.dumps(line) + "\n" for line in lines)
    head = f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


OBJECT = {"metadata": {"name": "a", "resourceVersion": "9"}}
EMPTY_LIST = answer({})
FAILING_WATCH = answer({"type": "ERROR", "object": {"kind": "Status", "code": 500}})
WORKING_WATCH = answer({"type": "ADDED", "object": OBJECT}, {"type": "DELETED", "object": OBJECT})


@pytest.fixture
def gateway(tenure_sandbox):
    with Gateway(tenure_sandbox) as gateway:
        config, trust = load_config(tenure_sandbox.kubeconfig), Source(gateway.ca_pem.decode())
        gateway.config = replace(config, servers=(gateway.url,), ca=trust)
        yield gateway


async def test_watches_that_are_accepted_and_then_fail_do_not_count_as_recovery(gateway, namespace):
    selection = Selection(CONFIGMAPS, namespace, labels="followed")
    async with Client(gateway.config) as client, aclosing(changes(client, selection)) as stream:
        assert [(await anext(stream))[0] for _ in range(2)] == ["listing", "synced"]
        # Before a watch is resumed, a list checks that etcd has not gone back in time.
        gateway.faults += [FAILING_WATCH, EMPTY_LIST, FAILING_WATCH, EMPTY_LIST, FAILING_WATCH]
        gateway.faults += [EMPTY_LIST, WORKING_WATCH]
        kinds = [(await anext(stream))[0] for _ in range(6)]
        assert kinds == ["failed", "failed", "failed", "synced", "changed", "deleted"]


async def test_a_watch_that_hangs_while_it_opens_is_opened_again(relay, namespace):
    relay.fault = lambda request: None if relay.faulted else "hang"
    client = Client(load_config(relay.kubeconfig))
    async with client, client.watch(CONFIGMAPS.path(namespace)):
        assert relay.count("WATCH") == 2


async def test_an_outage_of_every_server_reads_the_same_each_time(gateway, caplog):
    caplog.set_level(logging.INFO, "tenure")
    errors = set()
    with socket.socket() as first, socket.socket() as second:
        for unused in (first, second):
            unused.bind(("127.0.0.1", 0))
        servers = tuple(f"https://127.0.0.1:{each.getsockname()[1]}" for each in (first, second))
        async with Client(replace(gateway.config, servers=servers)) as client:
            for _ in range(6):
                with pytest.raises(Unreachable) as caught:
                    await client.request("GET", "/api")
                errors.add(str(caught.value))
    assert len(errors) == 1
    assert caplog.text.count("moving from") == 2


@pytest.mark.parametrize("answered", [True, False], ids=["false alarm", "true alarm"])
async def test_after_a_false_alarm_a_slow_write_is_given_longer(gateway, answered):
    async def probe(server, path):
        return True

    servers, alarm = Servers(gateway.config), asyncio.Event()
    servers.subscribe(lambda _: alarm.set())
    hangs, server = Hangs(servers, probe, lambda: None), servers.current
    renewal = Exchange(
        server, "/lock", False, True, False, asyncio.timeout(None), time.monotonic() - 1
    )
    hangs.sent(renewal)
    await alarm.wait()
    hangs.ended(renewal, answered=answered)
    async with asyncio.timeout(None) as limit:
        hangs.sent(Exchange(server, "/slow", False, False, False, limit))
        hangs.give_up_on(server)
        left = limit.when() - asyncio.get_running_loop().time()
    await hangs.close()
    assert LAST_CHANCE < left <= WARY_LAST_CHANCE if answered else left <= LAST_CHANCE
