"""Run COMMAND only while this replica leads.

The command gets TENURE_TOKEN and TENURE_IDENTITY. When it ends, the lock is
released and tenure exits with its status, and the next replica runs it in turn.
Without a command, this is a sidecar that serves the --listen endpoints.
"""

import argparse
import asyncio
import os
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial

from tenure.election.campaign.driver import Campaign
from tenure.election.campaign.shared_client import SharedClient
from tenure.election.campaign.solo import Solo
from tenure.election.campaign.state_directory import StateDirectory
from tenure.election.flags import add_election_flags
from tenure.election.options import ElectionOptions
from tenure.election.roles import Candidate, Work
from tenure.election.settings import parse_address
from tenure.errors import TenureError
from tenure.kube.client import Client
from tenure.log import log_to_stderr
from tenure.supervise.command import check_command
from tenure.supervise.runner import CommandRunner


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --lock NS/NAME [options] -- COMMAND [ARG ...]"
    parser.epilog = "example:\n  tenure run --lock billing/invoicer -- python invoicer.py"
    add_election_flags(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def execute(args: argparse.Namespace) -> int:
    argv = args.command[1:] if args.command[:1] == ["--"] else args.command
    if argv:
        check_command(argv)
    elif not args.listen:
        raise TenureError("no command to run; give one after --, or use --listen for a sidecar")
    return asyncio.run(_run(args, argv))


async def _run(args: argparse.Namespace, argv: list[str]) -> int:
    options = ElectionOptions.from_flags(args)
    config = options.config() if options.leader_elect else None
    settings = options.settings(config)
    async with AsyncExitStack() as stack:
        candidacy: Callable[[Work], Candidate] = partial(Solo, settings)
        state_directory = link = None
        if config:
            client = await stack.enter_async_context(Client(config))
            if state_directory := StateDirectory.of(settings):
                stack.callback(state_directory.close)
                # The watchdog and the command hold its lock too, for as long as any of them lives.
                os.set_inheritable(state_directory.fd, True)
            if settings.peer_listen:
                from tenure.election.peers.launch import peer_link

                # The watchdog ends the command, so the liaison need not.
                link = await stack.enter_async_context(
                    peer_link(settings, config.server, lethal=False)
                )
            candidacy = partial(
                Campaign, SharedClient(client), settings, state_directory=state_directory, link=link
            )
        log_to_stderr(args.log_format, args.log_level)
        replica = CommandRunner(
            candidacy, argv, options.grace_seconds, rejoin=args.on_loss == "rejoin"
        )
        if link:
            replica.heed(link)
        if state_directory:
            replica.promises.record = state_directory.promise
        if args.listen:
            # Loaded only when asked for: the server costs every replica memory and start-up time.
            from tenure.election.status import application, serve

            address = parse_address(args.listen)
            app = application(replica.campaign, promise=replica.promise)
            await stack.enter_async_context(serve(app, address))
        return await replica.run()
