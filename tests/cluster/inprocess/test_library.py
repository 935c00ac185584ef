"""`tenure.lead` and `tenure.follow`."""

import asyncio
import signal
import sys
import threading
from pathlib import Path

import pytest
from support import fleet as support
from support.fleet import SHORT
from support.waiting import eventually, until

import tenure

PROGRAM = str(Path(support.__file__).with_name("program.py"))


@pytest.fixture
def lead(fleet):
    def lead(**options):
        patient = {"lease_duration": 600, "renew_deadline": 400, "retry_period": "500ms"}
        return tenure.lead(
            fleet.lock, **patient | {"kubeconfig": fleet.sandbox.kubeconfig} | options
        )

    return lead


def start_program(fleet, habit, kubeconfig=None, under=()):
    kubeconfig = kubeconfig or fleet.sandbox.kubeconfig
    args = [fleet.lock, str(kubeconfig), str(fleet.journal), "program", habit]
    program = fleet.launch([*under, sys.executable, PROGRAM, *args])
    fleet.stint(1)
    return program


def holder(fleet):
    return fleet.get()["spec"]["holderIdentity"]


def blank(fleet):
    fleet.kubectl("patch", "lease", "job", "--type=merge", "-p", '{"spec":{"holderIdentity":""}}')


def test_a_term_lasts_for_its_block_and_tokens_rise_across_deletion(fleet, lead):
    with lead(identity="me") as first:
        assert holder(fleet) == first.identity
        assert 0 < first.remaining <= 400
        first.sleep(0.01)
    assert holder(fleet) == ""
    assert first.remaining == 0
    with pytest.raises(tenure.LeadershipLost):
        first.check()

    fleet.kubectl("delete", "lease", "job")
    with lead() as second:
        assert second.token > first.token


async def test_racing_candidates_take_turns(lead):
    inside, tokens = [], []

    async def take_a_turn():
        async with lead(identity="same") as term:
            inside.append(term)
            tokens.append(term.token)
            await term.sleep(0.02)
            assert inside == [term]
            inside.clear()

    await asyncio.gather(*(take_a_turn() for _ in range(8)))
    assert len(tokens) == 8
    assert tokens == sorted(set(tokens))


@pytest.mark.parametrize("wide_rights", [True, False])
async def test_many_elections_share_a_watch_where_they_may(fleet, relay, wide_rights):
    def forbid_wide_watches(request):
        # A watch from any other version reads a new lock's past, and ends at once.
        if "watch" in request.query and request.query["resourceVersion"] == "0":
            watches.append(request)
            return None if wide_rights or "fieldSelector" in request.query else 403
        return None

    relay.fault, terms, watches = forbid_wide_watches, {}, []

    async def hold(name):
        # So long that only a watch can bring the news of a loss.
        async with tenure.lead(
            f"{fleet.namespace}/{name}", preset="single-node", kubeconfig=relay.kubeconfig
        ) as term:
            terms[name] = term
            await asyncio.Future()

    tasks = [asyncio.create_task(hold(f"lock-{number}")) for number in range(30)]
    await eventually(lambda: len(terms) == 30 and len(watches) >= (9 if wide_rights else 31))
    fleet.kubectl("delete", "leases", "--all", "--wait=false")
    ends = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 50)
    assert all(isinstance(end, tenure.LeadershipLost) for end in ends)
    assert len(watches) - len(relay.faulted) == (9 if wide_rights else 30)


async def test_a_body_that_raises_releases_and_surfaces_the_error(fleet, lead):
    with pytest.raises(ZeroDivisionError), lead():
        raise ZeroDivisionError
    assert holder(fleet) == ""
    with pytest.raises(ZeroDivisionError):
        async with lead():
            raise ZeroDivisionError
    assert holder(fleet) == ""


async def test_loss_cancels_an_async_body_and_wakes_its_helpers(fleet, lead):
    with pytest.raises(tenure.LeadershipLost, match="another writer"):
        async with lead() as term:
            helper = asyncio.create_task(term.sleep(600))
            blank(fleet)
            await asyncio.Future()
    assert asyncio.current_task().cancelling() == 0
    with pytest.raises(tenure.LeadershipLost):
        await helper


async def test_a_loss_that_a_task_group_notices_first_is_a_plain_loss(fleet, lead):
    async def child(term):
        blank(fleet)
        until(lambda: term.remaining == 0)
        term.check()

    with pytest.raises(tenure.LeadershipLost):
        async with lead() as term, asyncio.TaskGroup() as group:
            group.create_task(child(term))


async def test_a_term_that_ended_before_its_body_began_is_no_overrun(fleet, lead):
    async def work():
        async with lead(lease_duration=5, renew_deadline=3.5, hang_limit=0.3):
            pytest.fail("ran outside its term")

    standby = asyncio.create_task(work())
    await asyncio.sleep(0)
    until(lambda: fleet.kubectl("get", "leases", "-o", "name"))  # Blocks this loop, as does:
    fleet.lead("b", *SHORT)
    with pytest.raises(tenure.LeadershipLost):
        await standby


def test_loss_interrupts_a_synchronous_sleep(fleet, lead):
    with pytest.raises(tenure.LeadershipLost, match="deleted"), lead() as term:
        threading.Thread(
            target=fleet.kubectl, args=["delete", "lease", "job", "--wait=false"]
        ).start()
        term.sleep(600)


def test_a_body_that_never_noticed_its_loss_is_told_at_the_end(fleet, lead):
    with pytest.raises(tenure.LeadershipLost), lead() as term:
        blank(fleet)
        until(lambda: term.remaining == 0)


async def test_cancelling_a_leader_releases_and_cancelling_a_standby_leaves(fleet, lead):
    terms = []

    async def work():
        async with lead() as term:
            terms.append(term)
            await asyncio.Future()

    leader = asyncio.create_task(work())
    await eventually(lambda: terms)
    standby = asyncio.create_task(work())
    await asyncio.sleep(0)
    for task, expected in ((standby, terms[0].identity), (leader, "")):
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert holder(fleet) == expected


async def test_a_busy_event_loop_keeps_the_lease(fleet, lead):
    async with lead() as term:
        fleet.renewals(3)  # Blocks this loop.
        term.check()


async def test_a_fenced_user_can_outlive_a_hung_term(fleet, lead):
    short = {"lease_duration": 5, "renew_deadline": 3.5, "hang_limit": 0.3}
    with pytest.raises(tenure.LeadershipLost, match="hung"):
        async with lead(exit_on_overrun=False, **short) as term:
            fleet.lead("b", *SHORT)  # Blocks this loop.
            assert term.remaining == 0
            await asyncio.Future()
    assert holder(fleet) == fleet.stint(1).holder


def test_a_hung_event_loop_ends_the_process_before_the_lease_passes_on(fleet):
    program = start_program(fleet, "hangs")
    fleet.lead("b", *SHORT)
    assert not program.alive
    assert "the event loop has hung" in program.log


def test_a_body_that_never_asks_ends_the_process(fleet, relay):
    program = start_program(fleet, "never-asks", relay.kubeconfig)
    relay.black_hole()
    fleet.lead("b", *SHORT)
    assert program.process.poll() in (1, -signal.SIGKILL)


@pytest.mark.parametrize("pid_1", [False, True])
def test_c_code_that_holds_the_gil_cannot_keep_the_process_alive(fleet, pid_1):
    container = ["unshare", "--map-root-user", "--pid", "--fork"] if pid_1 else []
    program = start_program(fleet, "holds-gil", under=container)
    fleet.lead("b", *SHORT)
    assert program.process.poll() == (1 if pid_1 else -signal.SIGKILL)


def test_a_paused_leader_never_wakes_beside_its_successor(fleet):
    program = start_program(fleet, "never-asks")
    program.signal(signal.SIGSTOP)
    fleet.lead("b", *SHORT)
    assert program.process.poll() == -signal.SIGKILL


def test_a_forked_child_neither_holds_nor_releases_the_term(fleet):
    program = start_program(fleet, "forks")
    program.logs("parent")
    assert program.log.splitlines() == ["child False", "parent True"]
    fleet.renewals(1)
    assert holder(fleet) == fleet.stint(1).holder


def test_missing_rights_are_raised_on_entry(lead, account):
    with pytest.raises(tenure.TenureError, match="cannot get leases"), lead(kubeconfig=account()):
        pytest.fail("led without rights")


def test_following_shows_each_leader_and_never_campaigns(fleet, lead):
    leaders = iter(tenure.follow(fleet.lock, kubeconfig=fleet.sandbox.kubeconfig))
    assert next(leaders) is None
    assert fleet.kubectl("get", "leases", "-o", "name") == ""
    with lead() as term:
        assert next(leaders) == term.identity
    assert next(leaders) is None
    leaders.close()


async def test_following_reports_a_vanished_leader_as_nobody(fleet):
    first = fleet.lead("a", *SHORT)
    leaders = aiter(tenure.follow(fleet.lock, kubeconfig=fleet.sandbox.kubeconfig))
    assert await anext(leaders) == fleet.stint(1).holder
    first.vanish()
    assert await anext(leaders) is None
    await leaders.aclose()
