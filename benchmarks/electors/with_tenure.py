"""Tenure as a library, in an event loop."""

import asyncio

import work

import tenure


async def main() -> None:
    work.announce()
    async with tenure.lead(
        f"{work.NAMESPACE}/{work.LOCK}",
        lease_duration=work.LEASE,
        renew_deadline=work.RENEW,
        retry_period=work.RETRY,
    ):
        await work.in_loop()


asyncio.run(main())
