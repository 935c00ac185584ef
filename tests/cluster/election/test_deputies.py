"""Deputies. No lease here can run out, so every takeover is an early one."""

import asyncio
import json
import signal
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from support import network
from support.balancer import Balancer
from support.crew import Crew, gauge
from support.fleet import error_line, tenure
from support.relay import write_kubeconfig
from support.waiting import until

from tenure import lead
from tenure.election.core.liaison import Beat
from tenure.election.core.record import Peer
from tenure.election.peers.wire import Wire

PEERS = "--peer-listen=127.0.0.1:0"
WORKER = Path(network.__file__).with_name("peer_worker.py")


def annotation(fleet, key, name="job"):
    return json.loads(fleet.get(name=name)["metadata"]["annotations"].get(key, "{}"))


def deputies(fleet, name="job"):
    named = annotation(fleet, "tenure.dev/term", name).get("deputies", [])
    return sorted(each["holder"].partition("_")[0] for each in named)


def roster(fleet):
    peers = [Peer(**each) for each in annotation(fleet, "tenure.dev/peers")]
    return {peer.holder.partition("_")[0]: peer for peer in peers}


def liaison_of(replica):
    family = psutil.Process(replica.process.pid).children(recursive=True)
    return next(each for each in family if "peers.process" in " ".join(each.cmdline()))


def in_python(fleet, name, kubeconfig=None, under=()):
    where = kubeconfig or fleet.sandbox.kubeconfig
    return fleet.launch([*under, sys.executable, WORKER, fleet.journal, fleet.lock, name, where])


@pytest.fixture
def lossy(tenure_sandbox, tmp_path):
    """A network in which packets can be lost, and the options that start a replica in it."""
    with ExitStack() as stack:
        inside = stack.enter_context(network.Network())
        way_out = stack.enter_context(Balancer(tenure_sandbox.servers, listener=inside.listener))
        kubeconfig = write_kubeconfig(tmp_path / "inside", tenure_sandbox, server=way_out.url)
        yield inside, {"kubeconfig": kubeconfig, "under": inside.enter}


def test_a_vanished_leader_is_replaced_with_three_replicas_and_with_two(fleet):
    first = fleet.lead("a", PEERS, listen=True)
    # Other tests leave pods called b or c, which the doctor would take for a lone replica.
    others = {name: fleet.stand_by(name, "--peer-listen=:0") for name in "vw"}
    until(lambda: deputies(fleet) == ["v", "w"])
    until(lambda: len(first.leader()["deputies"]) == 2 == gauge(first, "tenure_election_deputies"))
    assert first.leader()["remainingSeconds"] <= 0.5
    where = "-n", fleet.namespace, "--kubeconfig", fleet.sandbox.kubeconfig
    (row,) = json.loads(tenure("leaders", "-ojson", *where).stdout)
    assert sorted(each[0] for each in row["deputies"]) == ["v", "w"]

    first.vanish()
    second = others.pop(fleet.stint(2).name)
    until(lambda: deputies(fleet) == list(others))
    second.vanish()
    assert [fleet.stint(3).name] == list(others)
    (finding,) = json.loads(tenure("doctor", "-ojson", *where).stdout)
    assert finding["rule"] == "no-deputies" and "--peer-listen" in finding["fix"]


def test_a_cut_off_command_is_killed_before_its_deputy_leads(fleet, relay):
    first = fleet.lead("a", PEERS, habits=["stubborn", "daemon"], kubeconfig=relay.kubeconfig)
    fleet.stand_by("b", PEERS)
    until(lambda: deputies(fleet) == ["b"])
    relay.black_hole()
    (liaison := liaison_of(first)).suspend()
    assert fleet.stint(2).name == "b"
    first.logs("no deputy has answered")
    liaison.resume()


@pytest.mark.parametrize(
    "under",
    [(), pytest.param(("unshare", "-Urpf", "--mount-proc"), marks=pytest.mark.full)],
    ids=["an ordinary process", "a container's first process"],
)
def test_the_kernel_ends_python_that_holds_the_gil_while_its_liaison_is_stalled(fleet, under):
    first = in_python(fleet, "a", under=under)
    fleet.stint(1)
    in_python(fleet, "b")
    until(lambda: deputies(fleet) == ["b"])
    liaison = liaison_of(first)
    liaison.parent().send_signal(signal.SIGUSR1)
    until(lambda: "holding" in fleet.stint(1).pids)
    liaison.suspend()
    assert fleet.stint(2).name == "b"
    assert not first.alive and "held" not in fleet.stint(1).pids


@pytest.mark.full
def test_holding_the_gil_for_five_seconds_costs_no_term(fleet):
    first = in_python(fleet, "a")
    fleet.stint(1)
    in_python(fleet, "b")
    until(lambda: deputies(fleet) == ["b"])
    first.signal(signal.SIGUSR1)
    until(lambda: "held" in fleet.stint(1).pids)
    fleet.renewals(2)
    assert first.alive and len(fleet.stints()) == 1 and deputies(fleet) == ["b"]


@pytest.mark.full
def test_a_stopped_process_is_replaced_although_its_liaison_runs(fleet):
    first = in_python(fleet, "a")
    fleet.stint(1)
    in_python(fleet, "b")
    until(lambda: deputies(fleet) == ["b"])
    first.signal(signal.SIGSTOP)
    assert fleet.stint(2).name == "b"
    assert first.wait() == -signal.SIGKILL
    assert "its deputies have not answered" in first.log


@pytest.mark.full
def test_a_deputy_that_exits_during_an_outage_costs_no_term(fleet, relay):
    first = fleet.lead("a", PEERS, kubeconfig=relay.kubeconfig)
    second = fleet.stand_by("b", PEERS)
    until(lambda: deputies(fleet) == ["b"])
    relay.refuse()
    assert second.stop() == 0
    gone_at = fleet.stint(1).last
    until(lambda: fleet.stint(1).last > gone_at + 3)
    relay.heal()
    until(lambda: not deputies(fleet) and list(roster(fleet)) == ["a"])
    assert "failed to renew" not in first.log


@pytest.mark.full
@pytest.mark.parametrize("deaf", "ab")
def test_replicas_whose_packets_are_lost_fall_back_and_say_so_once(fleet, lossy, deaf):
    inside, options = lossy
    first = fleet.lead("a", PEERS, **options)
    second = fleet.stand_by("b", PEERS, **options)
    until(lambda: deputies(fleet) == ["b"])
    inside.lose_datagrams_to(port := roster(fleet)[deaf].port)
    first.logs("nothing is heard from the peer b_")
    fleet.renewals(6)
    assert not deputies(fleet) and first.log.count("nothing is heard") == 1
    assert len(fleet.stints()) == 1

    inside.lose_datagrams_to(port, "del")
    until(lambda: deputies(fleet) == ["b"])
    assert second.alive and len(fleet.stints()) == 1


@pytest.mark.full
def test_forged_heartbeats_do_not_delay_a_takeover(fleet):
    first = fleet.lead("a", PEERS)
    fleet.stand_by("b", PEERS)
    until(lambda: deputies(fleet) == ["b"])
    peers, times = roster(fleet), iter(range(10**9, 10**10))
    first.vanish()
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        forger = Wire(peers["a"].holder, udp)

        def forge():
            forger.send(peers["b"], Beat(next(times)))
            udp.sendto(b"\x91" * 3000, (peers["b"].host, peers["b"].port))

        until(lambda: forge() or len(fleet.stints()) == 2)


@pytest.mark.full
def test_a_vanished_members_buckets_move(fleet):
    crew = Crew(fleet)
    members = [crew.start(name, "--shards=4", PEERS) for name in "abc"]
    until(lambda: crew.workers() == {"a", "b", "c"})
    until(lambda: all(len(deputies(fleet, f"job.bucket-{n}")) == 2 for n in range(4)))
    members[0].vanish()
    assert until(lambda: crew.workers() == {"b", "c"})
    assert [each.stop() for each in members[1:]] == [0, 0]
    crew.check()


@pytest.mark.full
def test_a_killed_watchdog_does_not_take_the_liaison_with_it(fleet):
    first = fleet.lead("a", PEERS)
    psutil.Process(fleet.stint(1).pids["work"]).parent().kill()
    assert first.wait() == 137 and not fleet.get()["spec"]["holderIdentity"]


async def test_giving_up_while_the_liaison_starts_leaves_nothing_behind(fleet):
    before = set(psutil.Process().children())
    leading = lead(fleet.lock, kubeconfig=fleet.sandbox.kubeconfig, peer_listen="127.0.0.1:0")
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0), leading:
            pass
    assert set(psutil.Process().children()) <= before
    assert not fleet.kubectl("get", "leases", "-oname")


def test_an_address_that_is_taken_is_refused(fleet):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        flag = f"--peer-listen=127.0.0.1:{udp.getsockname()[1]}"
        where = "--lock", fleet.lock, "--kubeconfig", fleet.sandbox.kubeconfig
        assert "another address for --peer-listen" in error_line(
            tenure("run", *where, flag, "true")
        )
