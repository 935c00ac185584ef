"""Which addresses a namespaced broker may have. Only this file's own brokers are dialled."""

import asyncio
from contextlib import aclosing, closing
from ipaddress import ip_address, ip_network

import pytest
from support.broker import Broker

from tenure.catalog.osb.addresses import Reach
from tenure.catalog.osb.client import Endpoint, OsbClient
from tenure.catalog.shared.reach import cluster_networks

PUBLIC = ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
PRIVATE = [
    *("10.0.0.1", "172.16.0.1", "192.168.0.1", "100.64.0.1", "198.18.0.1", "240.0.0.1"),
    *("224.0.0.1", "255.255.255.255", "192.0.0.8", "fd12::1", "fec0::1", "ff0e::1"),
    *("::ffff:10.0.0.1", "::10.0.0.1", "::ffff:0:a00:1", "64:ff9b::a00:1", "64:ff9b:1::a00:1"),
    *("2002:a00:1::1", "2001:0:a00:1::1"),
]
LOCAL = [
    *("127.0.0.1", "0.0.0.0", "::", "::1", "fe80::1%eth0", "169.254.169.254", "168.63.129.16"),
    *("100.100.100.200", "192.0.0.192", "fd00:ec2::254", "64:ff9b::a9fe:a9fe", "::ffff:7f00:1"),
]


@pytest.mark.parametrize("address", PUBLIC + PRIVATE + LOCAL)
def test_only_public_addresses_are_open_and_no_wide_network_opens_a_local_one(address):
    assert Reach().allows(address, 443) is (address in PUBLIC)
    everything = Reach(opened=(ip_network("0.0.0.0/0"), ip_network("::/0")))
    assert everything.allows(address, 443) is (address not in LOCAL)


def test_a_clusters_public_addresses_are_closed_but_for_the_tenants_own():
    ranges = [{"spec": {"cidrs": ["34.118.224.0/20"]}}]
    given = [("InternalIP", "35.0.0.1"), ("InternalIP", "odd"), ("ExternalIP", "35.0.0.2")]
    node = {"spec": {"podCIDRs": ["2600:1900::/64"]}}
    node["status"] = {"addresses": [{"type": kind, "address": text} for kind, text in given]}
    own = frozenset({(ip_address("34.118.224.7"), 80)})
    reach = Reach(own, tuple(cluster_networks(ranges, [node, {}])))
    allowed = ["34.118.224.7", "::ffff:34.118.224.7", "35.0.0.2"]
    refused = ["34.118.224.1", "::ffff:34.118.224.1", "35.0.0.1", "2600:1900::5"]
    assert [each for each in allowed + refused if reach.allows(each, 80)] == allowed


async def test_each_call_is_judged_by_its_own_tenant_where_it_is_dialled(monkeypatch):
    with closing(Broker("db")) as broker, closing(Broker("proxy")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        port = int(broker.url.rpartition(":")[2])
        own = Reach(frozenset({(ip_address("127.0.0.1"), port)}))
        by_name = f"http://localhost:{port}"
        tried = [(by_name, own), (by_name, Reach()), (broker.url, Reach()), (proxy.url, own)]
        async with aclosing(OsbClient(30)) as client:
            calls = (client.call(Endpoint(url, reach=r), "GET", ["catalog"]) for url, r in tried)
            replies = await asyncio.gather(*calls)
        assert [(each.status, each.sent) for each in replies] == [(200, True), *[(0, False)] * 3]
        assert (len(broker.calls), proxy.calls) == (1, [])
